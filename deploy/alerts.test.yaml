# For `promtool test rules`, which scripts/check-deploy runs.
rule_files: [alerts.yaml]
tests:
  - name: OutriggerSidecarDown fires once it has lasted
    interval: 1m
    input_series:
      - series: up{instance="pod-1"}
        values: 1x2 0x200
      - series: outrigger_memory_budget_bytes{instance="pod-1"}
        values: 1x2 stale
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerSidecarDown", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerSidecarDown", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerSidecarDown fires for a sidecar that never came up
    interval: 1m
    input_series:
      - series: up{instance="pod-1",container="outrigger"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerSidecarDown", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerSidecarDown", alertstate="firing"}) or vector(0)
        eval_time: 11m
        exp_samples: [{ value: 1 }]
  - name: OutriggerSidecarDown is quiet for another target
    interval: 1m
    input_series:
      - series: up{instance="other"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerSidecarDown", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{ value: 0 }]
  - name: OutriggerBrokersUnreachable fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_brokers_reachable{instance="pod-1"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerBrokersUnreachable", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerBrokersUnreachable", alertstate="firing"}) or vector(0)
        eval_time: 6m
        exp_samples: [{ value: 1 }]
  - name: OutriggerNoClient fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_clients{group="billing",instance="pod-1"}
        values: 0x200
      - series: outrigger_group_backlog_records{group="billing",instance="pod-1"}
        values: 5x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerNoClient", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerNoClient", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerNoClient fires for a group that has never run
    interval: 1m
    input_series:
      - series: outrigger_clients{group="billing",instance="pod-1"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerNoClient", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerNoClient", alertstate="firing"}) or vector(0)
        eval_time: 11m
        exp_samples: [{ value: 1 }]
  - name: OutriggerNoClient is quiet while another pod has a client
    interval: 1m
    input_series:
      - series: outrigger_clients{group="billing",instance="pod-1"}
        values: 0x200
      - series: outrigger_clients{group="billing",instance="pod-2"}
        values: 1x200
      - series: outrigger_group_backlog_records{group="billing",instance="pod-1"}
        values: 5x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerNoClient", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{ value: 0 }]
  - name: OutriggerNeverUsed fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_subscriptions{instance="pod-1"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerNeverUsed", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerNeverUsed", alertstate="firing"}) or vector(0)
        eval_time: 19m
        exp_samples: [{ value: 1 }]
  - name: OutriggerNeverUsed is quiet for a sidecar that publishes
    interval: 1m
    input_series:
      - series: outrigger_subscriptions{instance="pod-1"}
        values: 0x200
      - series: outrigger_records_published_total{instance="pod-1"}
        values: 3x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerNeverUsed", alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{ value: 0 }]
  - name: OutriggerEndpointDown fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_push_endpoint_up{group="billing",instance="pod-1"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerEndpointDown", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerEndpointDown", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerNotJoined fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="JOINING"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="SUSPENDED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="SLOW_REBALANCE"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerNotJoined", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerNotJoined", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 3 }]
  - name: OutriggerGroupRefused fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="GROUP_FORBIDDEN"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="GROUP_ERROR"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="ASSIGNOR_MISMATCH"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="INSTANCE_ID_IN_USE"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="FENCED"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerGroupRefused", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerGroupRefused", alertstate="firing"}) or vector(0)
        eval_time: 6m
        exp_samples: [{ value: 5 }]
  - name: OutriggerTopicUnavailable fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="TOPIC_NOT_FOUND"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="TOPIC_FORBIDDEN"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerTopicUnavailable", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerTopicUnavailable", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 2 }]
  - name: OutriggerFetchFailing fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="FETCH_FAILED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="OFFSET_OUT_OF_RANGE"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFetchFailing", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerFetchFailing", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 2 }]
  - name: OutriggerBatchDamaged fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="BATCH_DAMAGED"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerBatchDamaged", alertstate="firing"}) or vector(0)
        eval_time: 0m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerBatchDamaged", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: [{ value: 1 }]
  - name: OutriggerThrottled fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="THROTTLED"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerThrottled", alertstate="firing"}) or vector(0)
        eval_time: 29m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerThrottled", alertstate="firing"}) or vector(0)
        eval_time: 34m
        exp_samples: [{ value: 1 }]
  - name: OutriggerCannotDecode fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="REGISTRY_UNAVAILABLE"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="SCHEMA_UNAVAILABLE"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerCannotDecode", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerCannotDecode", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 2 }]
  - name: OutriggerRecordTooLarge fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="RECORD_TOO_LARGE"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerRecordTooLarge", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerRecordTooLarge", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerCommitsFailing fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="COMMIT_FAILED"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerCommitsFailing", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerCommitsFailing", alertstate="firing"}) or vector(0)
        eval_time: 6m
        exp_samples: [{ value: 1 }]
  - name: OutriggerZooKeeperTrouble fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="ZOOKEEPER_UNREACHABLE"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="ZOOKEEPER_REFUSED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="CHROOT_MISSING"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="ZOOKEEPER_LIMIT"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerZooKeeperTrouble", alertstate="firing"}) or vector(0)
        eval_time: 1m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerZooKeeperTrouble", alertstate="firing"}) or vector(0)
        eval_time: 6m
        exp_samples: [{ value: 4 }]
  - name: OutriggerZooKeeperNodeInTheWay fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="REGISTRATION_UNREADABLE"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="OFFSET_UNREADABLE"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="CLAIM_BLOCKED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="INCOMPATIBLE_MEMBER"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerZooKeeperNodeInTheWay", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerZooKeeperNodeInTheWay", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 4 }]
  - name: OutriggerPartitionStalled fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_partition_status{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 5x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerPartitionStalled fires while records pile up behind a blocked one
    interval: 1m
    input_series:
      - series: outrigger_partition_status{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 5x200
      - series: outrigger_backlog_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1+9x200
      - series: outrigger_blocked_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1+9x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 11m
        exp_samples: [{ value: 1 }]
  - name: OutriggerPartitionStalled is quiet while it is paused
    interval: 1m
    input_series:
      - series: outrigger_partition_status{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 5x200
      - series: outrigger_paused{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{ value: 0 }]
  - name: OutriggerPartitionStalled is quiet while other keys go on
    interval: 1m
    input_series:
      - series: outrigger_partition_status{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 5x200
      - series: outrigger_end_offset{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 0+10x200
      - series: outrigger_backlog_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 3x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{ value: 0 }]
  - name: OutriggerPartitionStalled is quiet while only blocked records are left
    interval: 1m
    input_series:
      - series: outrigger_partition_status{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 5x200
      - series: outrigger_backlog_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 2x200
      - series: outrigger_blocked_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 2x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerPartitionStalled", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{ value: 0 }]
  - name: OutriggerFarBehind fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_group_oldest_age_seconds{group="billing",instance="pod-1"}
        values: 2400x200
      - series: outrigger_group_catch_up_seconds{group="billing",instance="pod-1"}
        values: 7200x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 19m
        exp_samples: [{ value: 1 }]
  - name: OutriggerFarBehind fires though a record is retried now and then
    interval: 1m
    input_series:
      - series: outrigger_group_oldest_age_seconds{group="billing",instance="pod-1"}
        values: 2400x200
      - series: outrigger_group_catch_up_seconds{group="billing",instance="pod-1"}
        values: 7200x200
      - series: outrigger_group_paused_records{group="billing",instance="pod-1"}
        values: 0x200
      - series: outrigger_group_blocked_records{group="billing",instance="pod-1"}
        values: 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0x9
      - series: outrigger_group_backlog_records{group="billing",instance="pod-1"}
        values: 9000x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 21m
        exp_samples: [{ value: 1 }]
  - name: OutriggerFarBehind fires beside a parked record, while the rest grows
    interval: 1m
    input_series:
      - series: outrigger_group_oldest_age_seconds{group="billing",instance="pod-1"}
        values: 2400x200
      - series: outrigger_group_catch_up_seconds{group="billing",instance="pod-1"}
        values: 7200x200
      - series: outrigger_group_paused_records{group="billing",instance="pod-1"}
        values: 0x200
      - series: outrigger_group_blocked_records{group="billing",instance="pod-1"}
        values: 1x200
      - series: outrigger_group_backlog_records{group="billing",instance="pod-1"}
        values: 0+600x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 21m
        exp_samples: [{ value: 1 }]
  - name: OutriggerFarBehind is quiet while it catches up
    interval: 1m
    input_series:
      - series: outrigger_group_oldest_age_seconds{group="billing",instance="pod-1"}
        values: 2400x200
      - series: outrigger_group_catch_up_seconds{group="billing",instance="pod-1"}
        values: 600x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{ value: 0 }]
  - name: OutriggerFarBehind is quiet while only a parked record is old
    interval: 1m
    input_series:
      - series: outrigger_group_oldest_age_seconds{group="billing",instance="pod-1"}
        values: 2400x200
      - series: outrigger_group_catch_up_seconds{group="billing",instance="pod-1"}
        values: 7200x200
      - series: outrigger_group_paused_records{group="billing",instance="pod-1"}
        values: 0x200
      - series: outrigger_group_blocked_records{group="billing",instance="pod-1"}
        values: 1x200
      - series: outrigger_group_backlog_records{group="billing",instance="pod-1"}
        values: 40x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFarBehind", alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{ value: 0 }]
  - name: OutriggerFiguresOld fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_group_figures_old_seconds{group="billing",instance="pod-1"}
        values: 60x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFiguresOld", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerFiguresOld", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerBreakerOpen fires
    interval: 1m
    input_series:
      - series: outrigger_breaker_open{group="billing",instance="pod-1"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerBreakerOpen", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 1 }]
  - name: OutriggerPutOff fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_put_off{group="billing",instance="pod-1"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerPutOff", alertstate="firing"}) or vector(0)
        eval_time: 29m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerPutOff", alertstate="firing"}) or vector(0)
        eval_time: 34m
        exp_samples: [{ value: 1 }]
  - name: OutriggerRecordStalled fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_stalled_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerRecordStalled", alertstate="firing"}) or vector(0)
        eval_time: 0m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerRecordStalled", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: [{ value: 1 }]
  - name: OutriggerWorkAbandoned fires
    interval: 1m
    input_series:
      - series: outrigger_records_abandoned_total{group="billing",instance="pod-1",topic="orders"}
        values: 0+1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerWorkAbandoned", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 1 }]
  - name: OutriggerRecordsParked fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_parked_records{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerRecordsParked", alertstate="firing"}) or vector(0)
        eval_time: 0m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerRecordsParked", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: [{ value: 1 }]
  - name: OutriggerKeyBlocked fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_blocking_age_seconds{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 4000x200
      - series: outrigger_blocked_keys{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerKeyBlocked", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerKeyBlocked", alertstate="firing"}) or vector(0)
        eval_time: 19m
        exp_samples: [{ value: 1 }]
  - name: OutriggerBudgetFull fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="BUDGET_FULL"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerBudgetFull", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerBudgetFull", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerRetentionNear fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="RETENTION_NEAR"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerRetentionNear", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerRetentionNear", alertstate="firing"}) or vector(0)
        eval_time: 19m
        exp_samples: [{ value: 1 }]
  - name: OutriggerCheckpointFull fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="CHECKPOINT_FULL"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="NO_CHECKPOINT"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerCheckpointFull", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerCheckpointFull", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 2 }]
  - name: OutriggerDeadLetters fires
    interval: 1m
    input_series:
      - series: outrigger_dead_letters_total{group="billing",instance="pod-1",topic="orders"}
        values: 0+1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerDeadLetters", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 1 }]
  - name: OutriggerDeadLetterTopic fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="DEAD_LETTER_FAILED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="DEAD_LETTER_TOPIC_MISSING"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerDeadLetterTopic", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerDeadLetterTopic", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 2 }]
  - name: OutriggerOutputs fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="OUTPUT_FAILED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="REPEAT_POSSIBLE"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerOutputs", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerOutputs", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 2 }]
  - name: OutriggerAssignmentMismatch fires
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="ASSIGNMENT_MISMATCH"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerAssignmentMismatch", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 1 }]
  - name: OutriggerFrequentRebalances fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_rebalances_total{group="billing",instance="pod-1"}
        values: 0+2x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerFrequentRebalances", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerFrequentRebalances", alertstate="firing"}) or vector(0)
        eval_time: 19m
        exp_samples: [{ value: 1 }]
  - name: OutriggerLeftPaused fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_paused{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerLeftPaused", alertstate="firing"}) or vector(0)
        eval_time: 59m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerLeftPaused", alertstate="firing"}) or vector(0)
        eval_time: 64m
        exp_samples: [{ value: 1 }]
  - name: OutriggerLeftOverridden fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_condition{group="billing",instance="pod-1",code="LIMITED"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="BREAKER_OFF"}
        values: 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerLeftOverridden", alertstate="firing"}) or vector(0)
        eval_time: 119m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerLeftOverridden", alertstate="firing"}) or vector(0)
        eval_time: 124m
        exp_samples: [{ value: 2 }]
  - name: OutriggerGroupInError fires once it has lasted
    interval: 1m
    input_series:
      - series: burrow_kafka_consumer_status{cluster="local",consumer_group="billing"}
        values: 3x200
      - series: outrigger_monitor_ready_records{cluster="local",consumer_group="billing"}
        values: 5x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerGroupInError", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerGroupInError", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerGroupInError is quiet while the group has nothing to work on
    interval: 1m
    input_series:
      - series: burrow_kafka_consumer_status{cluster="local",consumer_group="billing"}
        values: 3x200
      - series: outrigger_monitor_ready_records{cluster="local",consumer_group="billing"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerGroupInError", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{ value: 0 }]
  - name: OutriggerGroupWaitsForOperator fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_monitor_blocked_records{cluster="local",consumer_group="billing"}
        values: 1x200
      - series: outrigger_monitor_paused_records{cluster="local",consumer_group="billing"}
        values: 0x200
      - series: outrigger_monitor_oldest_age_seconds{cluster="local",consumer_group="billing"}
        values: 4000x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerGroupWaitsForOperator", alertstate="firing"}) or vector(0)
        eval_time: 14m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerGroupWaitsForOperator", alertstate="firing"}) or vector(0)
        eval_time: 19m
        exp_samples: [{ value: 1 }]
  - name: OutriggerMonitorBlind fires once it has lasted
    interval: 1m
    input_series:
      - series: outrigger_monitor_up{cluster="local"}
        values: 0x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerMonitorBlind", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerMonitorBlind", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: OutriggerMonitorDown fires once it has lasted
    interval: 1m
    input_series:
      - series: up{instance="pod-1"}
        values: 1x2 0x200
      - series: outrigger_monitor_up{cluster="local",instance="pod-1"}
        values: 1x2 stale
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutriggerMonitorDown", alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count(ALERTS{alertname="OutriggerMonitorDown", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: nothing fires for a healthy group
    interval: 1m
    input_series:
      - series: up{instance="pod-1"}
        values: 1x200
      - series: outrigger_memory_budget_bytes{instance="pod-1"}
        values: 1x200
      - series: outrigger_brokers_reachable{instance="pod-1"}
        values: 1x200
      - series: outrigger_clients{group="billing",instance="pod-1"}
        values: 1x200
      - series: outrigger_condition{group="billing",instance="pod-1",code="NO_PARTITIONS"}
        values: 1x200
      - series: outrigger_group_backlog_records{group="billing",instance="pod-1"}
        values: 40x200
      - series: outrigger_group_oldest_age_seconds{group="billing",instance="pod-1"}
        values: 2x200
      - series: outrigger_group_figures_old_seconds{group="billing",instance="pod-1"}
        values: 0x200
      - series: outrigger_partition_status{group="billing",instance="pod-1",topic="orders",partition="0"}
        values: 1x200
      - series: burrow_kafka_consumer_status{cluster="local",consumer_group="billing"}
        values: 1x200
      - series: outrigger_monitor_up{cluster="local"}
        values: 1x200
    promql_expr_test:
      - { expr: ALERTS, eval_time: 180m, exp_samples: [] }
