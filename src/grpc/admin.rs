//! `AdminService`: checks each request, and passes it on.

use std::{collections::BTreeSet, sync::Arc};

use tonic::Request;

use super::{generated::admin_service_server::AdminService, service::Answer};
use crate::{
    admin::{Admin, Paused, Records, Seek, Selector, Target, Wanted},
    api::{Access, request, status},
    delivery::{LimitChange, Scope},
    error::Error,
    kafka::Edge,
    lag::{LookupError, now_ms},
    proto,
    proto::{breaker_request::Switch, seek_request::To},
};

pub struct Service {
    pub admin: Arc<Admin>,
    pub access: Arc<Access>,
}

fn scope(prefix: &str, topic: &str, partition: Option<i32>) -> Result<Scope, Error> {
    if let Some(partition @ ..0) = partition {
        return request::invalid(
            &format!("{prefix}partition"),
            format_args!("{partition} is negative; partitions count from 0"),
        );
    }
    let topic = (!topic.is_empty()).then(|| request::topic(&format!("{prefix}topic"), topic)).transpose()?;
    Ok(Scope { topic, partition })
}

impl Service {
    fn selector(&self, selector: Option<proto::Selector>) -> Result<Selector, Error> {
        let proto::Selector { group, topic, partition } = selector.unwrap_or_default();
        let (group, scope) = (request::group("selector.group", &group)?, scope("selector.", &topic, partition)?);
        self.access.group(&group)?;
        if let Some(topic) = &scope.topic {
            self.access.topic(topic)?;
        }
        Ok(Selector { group, scope, only_named: self.access.only_named })
    }

    fn whole_subscriptions(&self, wanted: Option<proto::Selector>) -> Result<Selector, Error> {
        let selector = self.selector(wanted)?;
        if selector.scope.partition.is_some() {
            return request::invalid("selector.partition", "this is for whole subscriptions; leave it out");
        }
        Ok(selector)
    }

    fn record(&self, wanted: Option<proto::Selector>, offset: Option<i64>, take_back: bool) -> Result<Wanted, Error> {
        match (self.selector(wanted)?, offset) {
            (selector, _) if selector.scope.partition.is_none() => {
                request::invalid("selector.partition", "it is missing; give the record's")
            }
            (selector, Some(offset @ 0..)) => Ok(Wanted { selector, offset, take_back }),
            _ => request::invalid("offset", "it is missing or negative; give the record's"),
        }
    }

    fn records(
        &self,
        wanted: Option<proto::Selector>,
        (offset, key, all): (Option<i64>, Option<String>, bool),
        take_back: bool,
    ) -> Result<Records, Error> {
        match (offset, key, all) {
            (None, None, false) => {
                self.selector(wanted)?;
                request::invalid("offset", "it is missing; give the record's, or a `key`, or set `all`")
            }
            (Some(_), None, false) => self.record(wanted, offset, take_back).map(Records::One),
            (None, key, all) if key.is_some() != all && !take_back => {
                Ok(Records::Blocking(self.selector(wanted)?, key.map(Into::into)))
            }
            (None, key, all) if key.is_some() != all => request::invalid("take_back", "it needs the record's `offset`"),
            _ => request::invalid("key", "more than one of `offset`, `key` and `all` is set; give one of them"),
        }
    }
}

fn target(to: Option<To>) -> Result<Target, Error> {
    Ok(match to {
        Some(To::Earliest(true)) => Target::Edge(Edge::Earliest),
        Some(To::Latest(true)) => Target::Edge(Edge::Latest),
        Some(To::Offset(offset)) => Target::Offset(offset),
        Some(To::Time(time)) => Target::Edge(Edge::Time(request::time_ms("time", time)?)),
        _ => return request::invalid("to", "it is missing or false; set `earliest`, `latest`, `offset` or `time`"),
    })
}

/// None is a reset.
fn limit_change(wanted: &proto::LimitRequest) -> Result<Option<LimitChange>, Error> {
    let change = LimitChange {
        rate: wanted.max_rate.map(|rate| request::rate("max_rate", rate)).transpose()?,
        per_key: wanted.max_rate_per_key.map(|rate| request::rate("max_rate_per_key", rate)).transpose()?,
        for_group: request::rate_scope("rate_scope", wanted.rate_scope)?,
    };
    match (wanted.reset, change == LimitChange::default()) {
        (true, true) => Ok(None),
        (false, false) => Ok(Some(change)),
        (true, false) => request::invalid("reset", "both it and a limit are set; give one of them"),
        (false, true) => request::invalid("max_rate", "nothing is to change; give a limit, or set `reset`"),
    }
}

#[tonic::async_trait]
impl AdminService for Service {
    async fn status(&self, call: Request<proto::StatusRequest>) -> Answer<proto::StatusResponse> {
        let proto::StatusRequest { group, topic, partition } = call.into_inner();
        let group = if group.is_empty() { None } else { Some(request::group("group", &group)?) };
        let scope = scope("", &topic, partition)?;
        if let Some(group) = &group {
            self.access.group(group)?;
        }
        if let Some(topic) = &scope.topic {
            self.access.topic(topic)?;
        }
        let found = self.admin.fresh_status(group.as_deref(), &scope).await;
        Ok(status::sidecar(found, &self.admin.observer.store()).into())
    }

    async fn lag(&self, call: Request<proto::LagRequest>) -> Answer<proto::LagResponse> {
        let group = request::group("group", &call.into_inner().group)?;
        self.access.group(&group)?;
        let trouble = self.admin.sample_now(&group).await.err();
        let store = self.admin.observer.store();
        match (store.report_on(&group, |topic| self.access.topic(topic).is_ok(), now_ms()), trouble) {
            (Some(report), None) => Ok(status::lag(&report).into()),
            (Some(report), Some(LookupError::Unreachable(trouble))) => {
                Ok(proto::LagResponse { trouble, ..status::lag(&report) }.into())
            }
            (_, Some(trouble)) => Err(Error::from(trouble).into()),
            (None, None) => {
                Err(Error::NotFound(format!("the group {group:?} has no committed offsets; check its name")).into())
            }
        }
    }

    async fn groups(&self, call: Request<proto::GroupsRequest>) -> Answer<proto::GroupsResponse> {
        let mut names = BTreeSet::new();
        for name in &call.get_ref().groups {
            self.access.group(name)?;
            names.insert(request::group("groups", name)?);
        }
        if names.is_empty() {
            names = self.admin.group_names().await?;
            names.retain(|name| self.access.group(name).is_ok());
        }
        let mut groups: Vec<_> = self.admin.groups(names).await.into_iter().map(status::group).collect();
        for member in groups.iter_mut().flat_map(|group| &mut group.members) {
            member.partitions.retain(|name| self.access.topic(&name.topic).is_ok());
        }
        Ok(proto::GroupsResponse { groups }.into())
    }

    async fn topics(&self, _: Request<proto::TopicsRequest>) -> Answer<proto::TopicsResponse> {
        let topics = self.admin.topics(|topic| self.access.reading(topic).is_ok()).await?;
        Ok(proto::TopicsResponse { topics: topics.into_iter().map(status::topic).collect() }.into())
    }

    async fn pause(&self, call: Request<proto::PauseRequest>) -> Answer<proto::PauseResponse> {
        let Paused { partitions, not_stored, stopped } =
            self.admin.set_paused(&self.selector(call.into_inner().selector)?, true).await?;
        let [partitions, not_stored] = [partitions, not_stored].map(|it| it.iter().map(Into::into).collect());
        Ok(proto::PauseResponse { partitions, not_stored, stopped }.into())
    }

    async fn resume(&self, call: Request<proto::ResumeRequest>) -> Answer<proto::ResumeResponse> {
        let Paused { partitions, stopped, .. } =
            self.admin.set_paused(&self.selector(call.into_inner().selector)?, false).await?;
        Ok(proto::ResumeResponse { partitions: partitions.iter().map(Into::into).collect(), stopped }.into())
    }

    async fn seek(&self, call: Request<proto::SeekRequest>) -> Answer<proto::SeekResponse> {
        let proto::SeekRequest { selector: wanted, to, dry_run, only_if_stopped } = call.into_inner();
        let seek = Seek { selector: self.selector(wanted)?, target: target(to)?, dry_run, only_if_stopped };
        Ok(status::sought(self.admin.seek(seek).await?).into())
    }

    async fn retry(&self, call: Request<proto::RetryRequest>) -> Answer<proto::RetryResponse> {
        let proto::RetryRequest { selector, offset, take_back, key, all } = call.into_inner();
        Ok(status::freed(self.admin.retry(self.records(selector, (offset, key, all), take_back)?).await?).into())
    }

    async fn skip(&self, call: Request<proto::SkipRequest>) -> Answer<proto::SkipResponse> {
        let proto::SkipRequest { selector, offset, dry_run, take_back, key, all } = call.into_inner();
        let skipped = self.admin.skip(self.records(selector, (offset, key, all), take_back)?, dry_run).await?;
        let proto::RetryResponse { topic, record, count, records } = status::freed(skipped);
        Ok(proto::SkipResponse { topic, record, count, records }.into())
    }

    async fn reject(&self, call: Request<proto::RejectRequest>) -> Answer<proto::RejectResponse> {
        let proto::RejectRequest { selector, offset, take_back, reason, same_schema } = call.into_inner();
        let reason = request::reason(if reason.is_empty() { "rejected by an operator" } else { &reason });
        let (topic, record) =
            status::found(self.admin.reject(self.record(selector, offset, take_back)?, reason, same_schema).await?);
        Ok(proto::RejectResponse { topic, record }.into())
    }

    async fn limit(&self, call: Request<proto::LimitRequest>) -> Answer<proto::LimitResponse> {
        let change = limit_change(call.get_ref())?;
        let limits = self.admin.change_limits(&self.whole_subscriptions(call.into_inner().selector)?, change).await?;
        Ok(proto::LimitResponse { limits: limits.into_iter().map(status::limits).collect() }.into())
    }

    async fn breaker(&self, call: Request<proto::BreakerRequest>) -> Answer<proto::BreakerResponse> {
        let proto::BreakerRequest { selector, switch } = call.into_inner();
        let off_for = match switch {
            Some(Switch::OffFor(time)) if time != prost_types::Duration::default() => {
                request::duration("off_for", Some(time))?
            }
            Some(Switch::On(true)) => None,
            _ => request::invalid("off_for", "it is missing or zero; say for how long, or set `on`")?,
        };
        let breakers = self.admin.switch_breaker_off(&self.whole_subscriptions(selector)?, off_for).await?;
        Ok(proto::BreakerResponse { breakers: breakers.into_iter().map(status::breaker).collect() }.into())
    }
}
