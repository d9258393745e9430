# Prometheus alert rules. List this file under `rule_files`, or put its groups into a PrometheusRule.
# docs/guides/operations.md leads from each symptom to a command.
groups:
  - name: outrigger
    rules:
      # 4 is STOP and 5 is STALL. Every sidecar of a group judges all of its partitions, hence the `max`.
      - alert: OutriggerPartitionStalled
        expr: >-
          max by (group, topic, partition) (outrigger_partition_status == 4 or outrigger_partition_status == 5)
          unless on (group, topic, partition) outrigger_paused == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} does not move on {{ $labels.topic }}[{{ $labels.partition }}]"
          description: "`outrigger status --group {{ $labels.group }}` names the record that blocks it."

      # The average also catches a breaker that keeps closing for a moment.
      - alert: OutriggerBreakerOpen
        expr: max by (group) (avg_over_time(outrigger_breaker_open[2m])) > 0.5
        labels:
          severity: critical
        annotations:
          summary: "Nearly all records of {{ $labels.group }} fail"
          description: "Something that the service needs is probably down. `outrigger status --group {{ $labels.group }}` gives the commonest reason."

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
        expr: sum by (group, instance) (outrigger_condition{code="CHECKPOINT_FULL"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A restart of {{ $labels.group }} would repeat acked records, or forget attempts"
          description: "On {{ $labels.instance }}, `outrigger status` lists the blocked keys. Free the oldest."

      - alert: OutriggerBatchDamaged
        expr: sum by (group, instance) (outrigger_condition{code="BATCH_DAMAGED"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A partition of {{ $labels.group }} waits at a damaged batch"
          description: "On {{ $labels.instance }}, `outrigger status` names it. Make another replica the leader, or `skip` it."

      - alert: OutriggerDeadLetters
        expr: sum by (group, topic) (increase(outrigger_dead_letters_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} writes dead letters for {{ $labels.topic }}"
          description: "`outrigger tail` on the dead-letter topic shows them, with the reasons in their headers."

      # The counter's series begins at 1, which `increase` does not see. So a series that is new counts too.
      - alert: OutriggerAssignmentMismatch
        expr: >-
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

      # Not the count of failed commits: some fail in most classic rebalances, and are sent again.
      - alert: OutriggerCommitsFailing
        expr: sum by (group, instance) (outrigger_condition{code="COMMIT_FAILED"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} cannot commit on {{ $labels.instance }}"
          description: "What was acked since may come again. `outrigger status` gives the broker's answer."

      # A pause silences OutriggerPartitionStalled, so one that was forgotten needs an alert of its own.
      - alert: OutriggerLeftPaused
        expr: sum by (group) (outrigger_paused) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} has been paused for an hour"
          description: "`outrigger resume --group {{ $labels.group }}`, with the address of each sidecar, ends it."

  - name: outrigger-monitor
    rules:
      # 3 is ERR. Unlike the rules above, this also fires for a group whose sidecars are all gone.
      - alert: OutriggerGroupInError
        expr: max by (cluster, consumer_group) (burrow_kafka_consumer_status) == 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.consumer_group }} on {{ $labels.cluster }} has stopped, stalled or gone back"
          description: "The monitor's page shows which partitions, and who owns them."

      - alert: OutriggerMonitorBlind
        expr: max by (cluster) (outrigger_monitor_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The monitor cannot follow {{ $labels.cluster }}"
          description: "Its verdicts are out of date. Its page and its log give the cause."
