# Made from deploy/alerts.yaml by `scripts/check-deploy --write`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: outrigger
spec:
  groups:
    - name: outrigger
      rules:
        # A PodMonitor labels each target with its container. Without that label, a sidecar is known by what it served in
        # the last day. A pod that is deleted has no `up`, and so does not count.
        - alert: OutriggerSidecarDown
          expr: |-
            up == 0 and on (job, instance) (up{container="outrigger"} or last_over_time(outrigger_memory_budget_bytes[1d]))
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "The sidecar on {{ $labels.instance }} does not answer"
            description: "It has crashed, or the pod cannot be reached."

        - alert: OutriggerBrokersUnreachable
          expr: outrigger_brokers_reachable == 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "The sidecar on {{ $labels.instance }} reaches no broker"
            description: "`outrigger serve --check` in its container tries the connection and the login."

        - alert: OutriggerNoClient
          expr: |-
            max by (group) (outrigger_clients) == 0 unless on (group) max by (group) (outrigger_group_backlog_records) == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} has a backlog or has never run, and no sidecar has a client"
            description: "The service is not running, or does not reach its sidecar."

        - alert: OutriggerNeverUsed
          expr: |-
            outrigger_subscriptions == 0
            unless on (job, instance) outrigger_clients
            unless on (job, instance) outrigger_push_endpoint_up
            unless on (job, instance) outrigger_records_published_total
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "No service uses the sidecar on {{ $labels.instance }}"
            description: "Nothing has subscribed or published since it started."

        - alert: OutriggerEndpointDown
          expr: outrigger_push_endpoint_up == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "The sidecar on {{ $labels.instance }} waits for the endpoint of {{ $labels.group }}"
            description: "`outrigger status` gives the cause. No record is charged meanwhile."

        # A rebalance that waits for slow work takes up to 5 minutes.
        - alert: OutriggerNotJoined
          expr: sum by (group, instance, code) (outrigger_condition{code=~"JOINING|SUSPENDED|SLOW_REBALANCE"}) > 0
          for: 10m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} does not settle on {{ $labels.instance }}: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerGroupRefused
          expr: |-
            sum by (group, instance, code) (
              outrigger_condition{code=~"GROUP_FORBIDDEN|GROUP_ERROR|ASSIGNOR_MISMATCH|INSTANCE_ID_IN_USE|FENCED"}
            ) > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} refuses the sidecar on {{ $labels.instance }}: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerTopicUnavailable
          expr: sum by (group, instance, code) (outrigger_condition{code=~"TOPIC_NOT_FOUND|TOPIC_FORBIDDEN"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} cannot read one of its topics: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerFetchFailing
          expr: sum by (group, instance, code) (outrigger_condition{code=~"FETCH_FAILED|OFFSET_OUT_OF_RANGE"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "A partition of {{ $labels.group }} is not being read: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerBatchDamaged
          expr: sum by (group, instance) (outrigger_condition{code="BATCH_DAMAGED"}) > 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: "A partition of {{ $labels.group }} waits at a damaged batch"
            description: "On {{ $labels.instance }}, `outrigger status` names it. Make another replica the leader, or `skip` it."

        - alert: OutriggerThrottled
          expr: sum by (group, instance) (outrigger_condition{code="THROTTLED"}) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "A broker's quota has slowed {{ $labels.group }} for half an hour"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerCannotDecode
          expr: sum by (group, instance, code) (outrigger_condition{code=~"REGISTRY_UNAVAILABLE|SCHEMA_UNAVAILABLE"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "A partition of {{ $labels.group }} waits for a schema: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerRecordTooLarge
          expr: sum by (group, instance) (outrigger_condition{code="RECORD_TOO_LARGE"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "A record is too large for the clients of {{ $labels.group }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        # Not the count of failed commits: some fail in most classic rebalances, and are sent again.
        - alert: OutriggerCommitsFailing
          expr: sum by (group, instance) (outrigger_condition{code="COMMIT_FAILED"}) > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} cannot commit on {{ $labels.instance }}"
            description: "What was acked since may come again. `outrigger status` gives the broker's answer."

        - alert: OutriggerZooKeeperTrouble
          expr: |-
            sum by (group, instance, code) (
              outrigger_condition{code=~"ZOOKEEPER_UNREACHABLE|ZOOKEEPER_REFUSED|CHROOT_MISSING|ZOOKEEPER_LIMIT"}
            ) > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} has trouble with ZooKeeper on {{ $labels.instance }}: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerZooKeeperNodeInTheWay
          expr: |-
            sum by (group, instance, code) (
              outrigger_condition{code=~"REGISTRATION_UNREADABLE|OFFSET_UNREADABLE|CLAIM_BLOCKED|INCOMPATIBLE_MEMBER"}
            ) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "A node in ZooKeeper holds up {{ $labels.group }}: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        # 4 is STOP and 5 is STALL. Every sidecar of a group judges all of its partitions, hence the `max`. One blocked
        # key holds the commit while the other keys go on, which OutriggerKeyBlocked covers.
        - alert: OutriggerPartitionStalled
          expr: |-
            max by (group, topic, partition) (outrigger_partition_status == 4 or outrigger_partition_status == 5)
            unless on (group, topic, partition) outrigger_paused == 1
            unless on (group, topic, partition) (
              outrigger_end_offset - outrigger_backlog_records
              > outrigger_end_offset offset 5m - outrigger_backlog_records offset 5m
            )
            unless on (group, topic, partition) (
              outrigger_backlog_records == outrigger_blocked_records
              and outrigger_backlog_records <= outrigger_backlog_records offset 5m
            )
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} does not move on {{ $labels.topic }}[{{ $labels.partition }}]"
            description: "`outrigger status --group {{ $labels.group }}` names the record that blocks it."

        # Blocked and paused records have alerts of their own, and make any group look old. Beside them, it fires only if
        # the rest of the backlog grows.
        - alert: OutriggerFarBehind
          expr: |-
            max by (group) (outrigger_group_oldest_age_seconds) > 900
            and on (group) max by (group) (outrigger_group_catch_up_seconds) > 3600
            unless on (group) max by (group) (
              min_over_time(outrigger_group_blocked_records[15m]) + outrigger_group_paused_records > 0
              unless deriv(
                (outrigger_group_backlog_records - outrigger_group_blocked_records - outrigger_group_paused_records)[15m:1m]
              ) > 1
            )
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind, and will not catch up within an hour"
            description: "`outrigger lag --group {{ $labels.group }}` shows which partitions."

        - alert: OutriggerFiguresOld
          expr: min by (group) (outrigger_group_figures_old_seconds) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "No sidecar has current figures of {{ $labels.group }}"
            description: "The alerts on its lag cannot fire meanwhile. `outrigger lag` gives the cause."

        # The average also catches a breaker that keeps closing for a moment.
        - alert: OutriggerBreakerOpen
          expr: max by (group) (avg_over_time(outrigger_breaker_open[2m])) > 0.5
          labels:
            severity: critical
          annotations:
            summary: "Nearly all records of {{ $labels.group }} fail"
            description: "Something that the service needs is probably down. `outrigger status --group {{ $labels.group }}` gives the commonest reason."

        - alert: OutriggerPutOff
          expr: max by (group) (avg_over_time(outrigger_put_off[1h])) > 0.9
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "A client keeps putting off all records of {{ $labels.group }}"
            description: "`outrigger status --group {{ $labels.group }}` gives its reason."

        - alert: OutriggerRecordStalled
          expr: sum by (group, topic, partition, instance) (outrigger_stalled_records) > 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: "A handler of {{ $labels.group }} hangs on {{ $labels.topic }}[{{ $labels.partition }}]"
            description: "On {{ $labels.instance }}, `outrigger status` names the record, its client and its age, and the command that frees it."

        - alert: OutriggerWorkAbandoned
          expr: sum by (group, topic) (increase(outrigger_records_abandoned_total[10m])) > 0
          labels:
            severity: warning
          annotations:
            summary: "Records of {{ $labels.topic }} may have run twice at once in {{ $labels.group }}"
            description: "The WORK_ABANDONED notices in the sidecars' logs give their offsets and the cause."

        - alert: OutriggerRecordsParked
          expr: sum by (group, topic, partition, instance) (outrigger_parked_records) > 0
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.group }} has {{ $value }} parked on {{ $labels.topic }}[{{ $labels.partition }}]"
            description: "On {{ $labels.instance }}, `outrigger status` lists them, and `retry` or `skip` frees them, by `--key` or with `--all`."

        - alert: OutriggerKeyBlocked
          expr: |-
            max by (group, topic, partition) (outrigger_blocking_age_seconds > 3600 and outrigger_blocked_keys > 0)
            unless on (group, topic, partition) outrigger_parked_records > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "A record of {{ $labels.group }} on {{ $labels.topic }}[{{ $labels.partition }}] has been failing for an hour"
            description: "`outrigger status --group {{ $labels.group }}` lists the blocked keys, with their reasons."

        - alert: OutriggerBudgetFull
          expr: sum by (group, instance) (outrigger_condition{code="BUDGET_FULL"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "Blocked records of {{ $labels.group }} fill their share of memory on {{ $labels.instance }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        # A group that starts at the beginning of a topic has this for a while too, and rightly.
        - alert: OutriggerRetentionNear
          expr: sum by (group, instance) (outrigger_condition{code="RETENTION_NEAR"}) > 0
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: "Retention is half way to deleting a record that {{ $labels.group }} has not done"
            description: "On {{ $labels.instance }}, `outrigger status` names it. Free its key, or raise the topic's retention."

        - alert: OutriggerCheckpointFull
          expr: sum by (group, instance, code) (outrigger_condition{code=~"CHECKPOINT_FULL|NO_CHECKPOINT"}) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "A restart of {{ $labels.group }} would repeat acked records, or forget attempts"
            description: "On {{ $labels.instance }}, `outrigger status` lists the blocked keys. Free the oldest."

        - alert: OutriggerDeadLetters
          expr: sum by (group, topic) (increase(outrigger_dead_letters_total[10m])) > 0
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.group }} writes dead letters for {{ $labels.topic }}"
            description: "`outrigger tail` on the dead-letter topic shows them, with the reasons in their headers."

        - alert: OutriggerDeadLetterTopic
          expr: |-
            sum by (group, instance, code) (
              outrigger_condition{code=~"DEAD_LETTER_FAILED|DEAD_LETTER_TOPIC_MISSING"}
            ) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} cannot write dead letters: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        - alert: OutriggerOutputs
          expr: sum by (group, instance, code) (outrigger_condition{code=~"OUTPUT_FAILED|REPEAT_POSSIBLE"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.group }} has outputs that are not being written: {{ $labels.code }}"
            description: "On {{ $labels.instance }}, `outrigger status` gives the cause and what to change."

        # The counter's series begins at 1, which `increase` does not see. So a series that is new counts too.
        - alert: OutriggerAssignmentMismatch
          expr: |-
            sum by (group) (
              outrigger_condition{code="ASSIGNMENT_MISMATCH"} > 0
              or increase(outrigger_assignment_mismatches_total[10m]) > 0
              or (outrigger_assignment_mismatches_total unless outrigger_assignment_mismatches_total offset 10m)
            )
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.group }} was assigned a partition that it did not ask for, or that is gone"
            description: "The notices in `outrigger status --group {{ $labels.group }}` name the partition and the cause."

        # A rolling restart ends before this fires.
        - alert: OutriggerFrequentRebalances
          expr: max by (group) (increase(outrigger_rebalances_total[5m])) > 5
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.group }} keeps rebalancing"
            description: "Look for a member that keeps restarting, or that misses its session timeout."

        # A pause silences OutriggerPartitionStalled, so one that was forgotten needs an alert of its own.
        - alert: OutriggerLeftPaused
          expr: sum by (group) (outrigger_paused) > 0
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.group }} has been paused for an hour"
            description: "`outrigger resume --group {{ $labels.group }}` ends it."

        - alert: OutriggerLeftOverridden
          expr: sum by (group, instance, code) (outrigger_condition{code=~"LIMITED|BREAKER_OFF"}) > 0
          for: 2h
          labels:
            severity: warning
          annotations:
            summary: "An operator's override of {{ $labels.group }} has held for two hours: {{ $labels.code }}"
            description: "`outrigger limit --reset` or `outrigger breaker on` ends it."

    - name: outrigger-monitor
      rules:
        # 3 is ERR. Unlike the rules above, these also fire for a group whose sidecars are all gone.
        - alert: OutriggerGroupInError
          expr: |-
            max by (cluster, consumer_group) (burrow_kafka_consumer_status) == 3
            unless on (cluster, consumer_group) outrigger_monitor_ready_records == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.consumer_group }} on {{ $labels.cluster }} has stopped, stalled or gone back"
            description: "The monitor's page shows which partitions, and who owns them."

        - alert: OutriggerGroupWaitsForOperator
          expr: |-
            max by (cluster, consumer_group) (outrigger_monitor_blocked_records + outrigger_monitor_paused_records) > 0
            and on (cluster, consumer_group) outrigger_monitor_oldest_age_seconds > 3600
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.consumer_group }} on {{ $labels.cluster }} has had blocked or paused records for an hour"
            description: "It may be scaled to zero, and then no sidecar reports them."

        - alert: OutriggerMonitorBlind
          expr: max by (cluster) (outrigger_monitor_up) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The monitor cannot follow {{ $labels.cluster }}"
            description: "Its verdicts are out of date. Its page and its log give the cause."

        - alert: OutriggerMonitorDown
          expr: |-
            up == 0 and on (job, instance) (up{container="outrigger-monitor"} or last_over_time(outrigger_monitor_up[1d]))
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "The monitor on {{ $labels.instance }} does not answer"
            description: "Its alerts cannot fire, and autoscaling keeps the replicas as they are."
