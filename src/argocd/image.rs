//! The parts of an image reference.

/// An image reference as Kustomize takes it: `[name=][host[:port]/]path[:tag][@digest]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    pub name: Option<&'a str>,
    /// Without tag and digest.
    pub repository: &'a str,
}

impl<'a> Image<'a> {
    pub fn parse(text: &'a str) -> Self {
        // A version constraint such as `app:>=1.2` has an equals sign too, but only after a colon that is no port's.
        let named = text
            .split_once('=')
            .filter(|(name, _)| !name.ends_with([':', '<', '>', '!']));
        let (name, reference) = named.map_or((None, text), |(name, reference)| (Some(name.trim()), reference));
        let reference = reference.split_once('@').map_or(reference, |(rest, _)| rest).trim();
        let tagged = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        Self {
            name,
            repository: tagged.map_or(reference, |(repository, _)| repository),
        }
    }

    /// The image in the manifests that this one replaces.
    pub fn key(&self) -> &'a str {
        self.name.unwrap_or(self.repository)
    }

    /// The repository without its registry, which is how Image Updater tells images apart.
    pub fn path(&self) -> &'a str {
        let hosted = self
            .repository
            .split_once('/')
            .filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
        let path = hosted.map_or(self.repository, |(_, path)| path);
        path.strip_prefix("library/").unwrap_or(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_split_into_key_and_path() {
        for (text, key, path) in [
            ("nginx", "nginx", "nginx"),
            ("docker.io/library/nginx:1.27", "docker.io/library/nginx", "nginx"),
            ("host:5000/shop/web", "host:5000/shop/web", "shop/web"),
            ("host:5000/web:main@sha256:ab", "host:5000/web", "web"),
            ("host:5000/old=host:5000/new@sha256:ab", "host:5000/old", "new"),
            ("shop/web:>=1.2", "shop/web", "shop/web"),
        ] {
            assert_eq!(
                (Image::parse(text).key(), Image::parse(text).path()),
                (key, path),
                "{text}"
            );
        }
    }
}
