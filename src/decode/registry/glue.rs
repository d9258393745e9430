//! AWS Glue's registry. A record names a schema's version by its UUID, and one signed call gives its text.

use std::time::Duration;

use axum::http::Request;
use serde_json::{Value, json};
use uuid::Uuid;

use super::http::{Credentials, Http, MAX_BYTES, Miss};
use crate::{decode::schema::SchemaText, http_client, identity::Aws, model::printable};

impl Http {
    pub fn glue(&self) -> Option<&Aws> {
        if let Some(Credentials::Aws(aws)) = &self.settings.credentials { Some(aws) } else { None }
    }

    pub async fn glue_schema(&self, aws: &Aws, version: Uuid) -> Result<SchemaText, Miss> {
        let url = &self.settings.urls[0];
        let outage = |cause| Miss::Outage {
            cause: format!("GetSchemaVersion at {url} {cause}"),
            retry_after: Duration::ZERO,
            no_such_path: false,
            is_refusal: false,
        };
        let (status, answer) =
            self.call_glue(aws, version).await.map_err(|cause| outage(format!("failed: {cause}")))?;
        if let (Some(text), Some(kind)) = (answer["SchemaDefinition"].as_str(), answer["DataFormat"].as_str()) {
            return Ok(SchemaText { kind: kind.into(), text: text.into(), references: Vec::new() });
        }
        // Only the error's name is shown, since its message may repeat the request's session token.
        let name = answer["__type"].as_str().and_then(|name| name.rsplit('#').next()).unwrap_or_default();
        let fix = match name {
            "EntityNotFoundException" => return Err(Miss::Unknown("which the registry does not have".into())),
            "AccessDeniedException" => "; allow this sidecar's role glue:GetSchemaVersion",
            "" => "; check that --schema-registry is Glue's endpoint",
            "ThrottlingException" => "",
            _ => {
                aws.forget().await;
                "; check the AWS credentials and the region"
            }
        };
        Err(outage(format!("was answered {status} {:.64}{fix}", printable(name))))
    }

    async fn call_glue(&self, aws: &Aws, version: Uuid) -> Result<(u16, Value), String> {
        let _request = self.requests.acquire().await;
        let body = json!({"SchemaVersionId": version.to_string()}).to_string();
        let request = Request::post(self.settings.urls[0].as_str())
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", "AWSGlue.GetSchemaVersion");
        let (mut head, ()) = request.body(()).map_err(|error| error.to_string())?.into_parts();
        aws.sign("glue", &mut head, body.as_bytes()).await?;
        let request = Request::from_parts(head, body).try_into().map_err(http_client::explain)?;
        let response = self.web.client().await?.execute(request).await.map_err(http_client::explain)?;
        let status = response.status().as_u16();
        Ok((status, serde_json::from_slice(&http_client::body(response, MAX_BYTES).await?).unwrap_or_default()))
    }
}
