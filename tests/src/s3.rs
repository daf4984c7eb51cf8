//! A real S3 server, inside the test cluster.

use serde_json::{Value, json};

use crate::cluster::Process;
use crate::command::{kubectl, program, until};
use crate::json::merged;

/// Deleted when dropped.
pub struct S3(pub Process);

impl S3 {
    pub fn start() -> Self {
        kubectl("apply --filename=examples/gitops/namespace.yaml").run();
        until("the S3 server's pod", || kubectl("apply --filename=scripts/cluster/s3.yaml").attempt().ok());
        Self(Process::of_pod("s3", "s3"))
    }

    /// The chart's values for it, with more under `storage`.
    pub fn values(&self, more: Value) -> Value {
        let env = json!({"AWS_ENDPOINT": format!("http://{}:9000", self.0.address), "AWS_ALLOW_HTTP": true});
        json!({"storage": merged(json!({"url": "s3://traces/team", "secret": "s3", "env": env}), more)})
    }

    /// The variables of a session that may do only what this IAM policy allows.
    pub fn credentials(&self, policy: &Value) -> Value {
        let flags = "--disable --silent --fail-with-body --noproxy * --aws-sigv4 aws:amz:us-east-1:sts \
                     --user test-user:test-password --data Action=AssumeRole&Version=2011-06-15 --data-urlencode";
        let url = format!("http://{}:9000/", self.0.address);
        let answer =
            program("curl").args(flags.split_whitespace()).args([format!("Policy={policy}"), url]).run();
        let field =
            |name: &str| answer.split_once(&format!("<{name}>")).unwrap().1.split('<').next().unwrap();
        json!({"AWS_ACCESS_KEY_ID": field("AccessKeyId"), "AWS_SECRET_ACCESS_KEY": field("SecretAccessKey"), "AWS_SESSION_TOKEN": field("SessionToken")})
    }

    /// The keys in the bucket, read from the server's disk.
    pub fn keys(&self) -> Vec<String> {
        let found = kubectl("--namespace=s3 exec s3 -- find /data/traces -name xl.meta").run();
        found
            .lines()
            .map(|line| line["/data/traces/".len()..line.len() - "/xl.meta".len()].to_owned())
            .collect()
    }

    pub fn copy(&self, from: &str, to: &str) {
        kubectl(&format!("--namespace=s3 exec s3 -- cp -r /data/traces/{from} /data/traces/{to}")).run();
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = kubectl("--namespace=s3 delete pod/s3").attempt();
    }
}
