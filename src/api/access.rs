//! Who may call, and which groups and topics they may reach.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, header::AUTHORIZATION};
use subtle::ConstantTimeEq;
use tracing::warn;

use super::request;
use crate::{
    error::Error,
    model::Selection,
    proto, push,
    secret::{Secret, tokens},
    subscription::Spec,
};

/// One on each line, so that an old and a new one can both be valid for a while.
#[derive(Clone)]
pub struct Tokens(pub Secret);

impl Tokens {
    pub async fn check(&self, headers: &HeaderMap) -> Result<(), Error> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, given)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(Error::Unauthenticated(
                "this sidecar needs a token; send it as `authorization: Bearer TOKEN`".into(),
            ));
        };
        let valid = self.0.load().await.map_err(|cause| {
            warn!(cause, "a call was refused, since the token cannot be read");
            Error::Unreachable("the sidecar cannot read its own token; call again".into())
        })?;
        if !tokens(&valid).any(|token| token.as_bytes().ct_eq(given.trim().as_bytes()).into()) {
            return Err(Error::Unauthenticated("the token is not this sidecar's".into()));
        }
        Ok(())
    }
}

/// A subscription of the configuration file.
pub struct Named {
    /// If a Dapr application is to name the topics, it has none.
    pub spec: Spec,
    pub push: Option<push::Settings>,
}

pub struct Access {
    pub tokens: Option<Tokens>,
    pub named: BTreeMap<String, Named>,
    pub only_named: bool,
    pub publish: Option<Selection>,
}

impl Access {
    pub fn subscription(&self, wanted: Option<proto::Subscription>) -> Result<Spec, Error> {
        let Some(wanted) = wanted else {
            return request::invalid("subscription", "it is missing; give a group and topics");
        };
        if wanted.name.is_empty() {
            self.allow(false, "subscription: give only `name`")?;
            return request::spec(wanted);
        }
        if wanted != (proto::Subscription { name: wanted.name.clone(), ..Default::default() }) {
            return request::invalid(
                "subscription.name",
                "other fields are set too; give only the name, or leave it out",
            );
        }
        match self.named.get(&wanted.name) {
            Some(Named { spec, push: None }) => Ok(spec.clone()),
            Some(_) => Err(Error::Clash(
                "subscription.name: that one has a push-url, so its records go to the endpoint and to no client".into(),
            )),
            None => Err(Error::NotFound(format!(
                "subscription.name: the sidecar has none of that name; it has {:?}",
                self.named.keys()
            ))),
        }
    }

    fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.named.values().map(|named| &named.spec)
    }

    pub fn group(&self, group: &str) -> Result<(), Error> {
        self.allow(self.specs().any(|spec| *spec.group == *group), "none of them has that group")
    }

    pub fn topic(&self, topic: &str) -> Result<(), Error> {
        self.allow(self.specs().any(|spec| spec.topics.includes(topic)), "none of them reads that topic")
    }

    /// A subscription's dead letters may be read too.
    pub fn reading(&self, topic: &str) -> Result<(), Error> {
        let has_dead_letters = |spec: &Spec| spec.policy.retry.dead_letter_topic.as_deref() == Some(topic);
        if self.specs().any(has_dead_letters) { Ok(()) } else { self.topic(topic) }
    }

    fn allow(&self, is_named: bool, fix: &str) -> Result<(), Error> {
        if self.only_named && !is_named {
            return Err(Error::Forbidden(format!(
                "under --only-named the sidecar has only the subscriptions {:?}; {fix}",
                self.named.keys()
            )));
        }
        Ok(())
    }

    pub fn publishing(&self, topic: &str) -> Result<(), Error> {
        match &self.publish {
            Some(allowed) if allowed.includes(topic) => Ok(()),
            Some(allowed) => Err(Error::Forbidden(format!(
                "the sidecar's --allow-publish, {allowed}, does not match the whole of {topic}"
            ))),
            None => Err(Error::Forbidden("publishing is off; start the sidecar with --allow-publish REGEX".into())),
        }
    }
}
