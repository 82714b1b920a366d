//! A real kube-apiserver on etcd.

use std::path::Path;
use std::process::Command;

use super::{Process, certificates, free_port, run, tool};
use crate::eventually;

pub struct Kubernetes {
    _processes: [Process; 2],
    pub folder: tempfile::TempDir,
    pub url: String,
}

impl Kubernetes {
    /// The token `root` may do everything; `jo` is in the group `ops`. `ca.crt` also signed `ucp.crt`.
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        certificates(folder.path(), "ca", &["api", "ucp"]);
        certificates(folder.path(), "front", &["front-proxy-client"]);
        std::fs::write(
            folder.path().join("tokens.csv"),
            "root,root,1,system:masters\njo,jo,2,\"ops,system:masters\"\n",
        )
        .unwrap();
        let (store, peers, port) = (format!("http://127.0.0.1:{}", free_port()), free_port(), free_port());
        let start = |program: &str, flags: String| {
            let mut command = Command::new(tool(&format!("conda/bin/{program}")));
            command.args(flags.split_whitespace()).current_dir(&folder);
            Process::start(command)
        };
        let etcd = start(
            "etcd",
            format!(
                "--data-dir etcd --listen-client-urls {store} --advertise-client-urls {store} --listen-peer-urls http://127.0.0.1:{peers}"
            ),
        );
        let flags = format!(
            "--etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} --endpoint-reconciler-type none
             --service-cluster-ip-range 127.1.0.0/24 --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv
             --authorization-mode RBAC --service-account-issuer https://127.0.0.1:{port} --service-account-key-file api.crt
             --service-account-signing-key-file api.key --proxy-client-cert-file front-proxy-client.crt --proxy-client-key-file front-proxy-client.key
             --requestheader-client-ca-file front.crt --requestheader-allowed-names front-proxy-client
             --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group"
        );
        let cluster = Self {
            _processes: [start("kube-apiserver", flags), etcd],
            folder,
            url: format!("https://127.0.0.1:{port}"),
        };
        eventually!(cluster.kubectl("get namespace default").await.is_ok());
        cluster
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub async fn kubectl(&self, words: &str) -> Result<String, String> {
        let mut command = Command::new(tool("conda/bin/kubectl"));
        command
            .args(["--server", &self.url, "--certificate-authority", "ca.crt", "--token", "root"])
            .args(words.split(' '));
        run(command.current_dir(self.path()).env("HOME", self.path())).await
    }

    pub async fn apply(&self, flags: &str, objects: impl ToString) -> Result<String, String> {
        std::fs::write(self.path().join("objects.yaml"), objects.to_string()).unwrap();
        self.kubectl(format!("apply -f objects.yaml {flags}").trim()).await
    }
}
