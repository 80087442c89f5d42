//! Random bytes, for keys and names.

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the operating system gives no random bytes"))?;
    Ok(bytes)
}

/// A number that tells this process from others. It is zero without a generator, but a server then fails to start.
pub(crate) fn random_id() -> u64 {
    getrandom::u64().unwrap_or_default()
}
