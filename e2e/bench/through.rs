//! What driftgate adds to a person's write through the API server, beside a webhook that does nothing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{Apply, Authority, Cluster, User, until};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::driftgate_on;
use crate::load::{self, web};
use crate::measure::{header, percentile, timed};

const ROUNDS: usize = 20;
const WRITES: usize = 100;
/// Each has a namespace of its name.
const CONTENDERS: [&str; 3] = ["no-webhook", "do-nothing", "shop"];

static EMPTY_ANSWERS: AtomicUsize = AtomicUsize::new(0);

pub fn run() {
    let (cluster, argocd) = load::stage();
    let deployments = CONTENDERS.map(|namespace| {
        let mut web = web("web");
        web["metadata"]["namespace"] = namespace.into();
        cluster.ensure_namespace(namespace);
        argocd.sync("shop", &web, Apply::ClientSide)
    });
    let driftgate = driftgate_on(&cluster)
        .config("registration: {excludeNamespaces: [no-webhook, do-nothing]}")
        .start();
    register_do_nothing(&cluster);

    let (alice, mut serial) = (cluster.client(User::Alice), 0);
    let mut write = |contender: usize| {
        serial += 1;
        let patch = json!({"metadata": {"annotations": {"note": serial.to_string()}}});
        timed(|| assert!(alice.merge(&deployments[contender], &patch).is_success()))
    };
    until("the empty webhook's first call", || {
        write(1) > 0.0 && EMPTY_ANSWERS.load(Ordering::Relaxed) > 0
    });
    let mut medians = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        for contender in (0..3).map(|place| (place + round) % 3) {
            medians[contender].push(percentile(&[(); WRITES].map(|()| write(contender)), 50));
        }
    }
    let recorded = driftgate.metrics().sum("driftgate_ledger_recorded_total", &[]);
    assert!(recorded >= (ROUNDS * WRITES) as f64 && EMPTY_ANSWERS.load(Ordering::Relaxed) > ROUNDS * WRITES);

    header(&["Webhook", "p50, ms", "Added, ms"]);
    for (name, own) in ["None", "One that does nothing", "driftgate"].into_iter().zip(&medians) {
        let added: Vec<_> = own.iter().zip(&medians[0]).map(|(own, bare)| own - bare).collect();
        println!(
            "| {name} | {:.2} | {:.2} |",
            percentile(own, 50),
            percentile(&added, 50)
        );
    }
}

fn register_do_nothing(cluster: &Cluster) {
    let (authority, listener) = (Authority::new("bench"), TcpListener::bind("127.0.0.1:0").unwrap());
    let identity = authority.issue("localhost");
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    #[expect(deprecated, reason = "the workspace builds only one provider")]
    let tls = Arc::new(
        ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap(),
    );
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (stream, tls) in listener.incoming().flatten().zip(std::iter::repeat(tls)) {
            thread::spawn(move || admit_all(stream, tls));
        }
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "do-nothing"},
        "webhooks": [{
            "name": "do-nothing.example.com",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority.certificate())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "do-nothing"}},
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}],
        }],
    });
    cluster.admin().create(&configuration).ok();
}

/// The least that a webhook can do: find the review's uid, which comes first, and send it back.
fn admit_all(stream: TcpStream, tls: Arc<ServerConfig>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls).ok()?, stream));
    loop {
        let head: Vec<_> = (&mut stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let mut body = vec![
            0;
            head.iter()
                .find_map(|line| line.strip_prefix("Content-Length: "))?
                .parse()
                .ok()?
        ];
        stream.read_exact(&mut body).ok()?;
        let uid = str::from_utf8(&body)
            .ok()?
            .split_once(r#""uid":""#)?
            .1
            .split_once('"')?
            .0;
        let response = json!({"uid": uid, "allowed": true});
        let answer =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            answer.len()
        );
        stream.get_mut().write_all((head + &answer).as_bytes()).ok()?;
        EMPTY_ANSWERS.fetch_add(1, Ordering::Relaxed);
    }
}
