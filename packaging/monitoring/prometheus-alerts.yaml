# Prometheus's alert rules for Cordwood. Scrape each cluster as one job, with "cordwood" in its name.
# Some counters appear with their first event, which increase() cannot see, so their rules also look for a new series.
groups:
  - name: cordwood-availability
    rules:
      - alert: CordwoodBrokerDown
        expr: up{job=~".*cordwood.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes'
          description: 'Its process, host or network is down. The other nodes of a cluster have taken over what they could.'

      - alert: CordwoodBrokerNotReady
        expr: cordwood_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is not ready'
          description: 'Its /readyz says what it waits for. A node that copies its partitions anew may take longer.'

      - alert: CordwoodNoQuorumLeader
        expr: cordwood_quorum_leader_id == -1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} hears no leader of the quorum'
          description: 'No election or change of metadata can be made until a majority of the voters is up and in reach.'

      - alert: CordwoodBrokerFenced
        expr: max by (job) (cordwood_fenced_brokers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} brokers of {{ $labels.job }} have stopped or cannot be heard'
          description: '"broker cluster status" names them. Start them, or retire them with "broker cluster remove-node".'

      - alert: CordwoodLeaderlessPartitions
        expr: max by (job) (cordwood_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} partitions of {{ $labels.job }} can be neither read nor written'
          description: 'No replica that is in sync or eligible is up. "broker cluster status" says which brokers have one.'

      - alert: CordwoodUnderMinInSyncPartitions
        expr: cordwood_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} partitions led by {{ $labels.instance }} refuse writes'
          description: 'Producers get NOT_ENOUGH_REPLICAS. "broker cluster status" says what each replica needs.'

      - alert: CordwoodUnderReplicatedPartitions
        expr: cordwood_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} partitions led by {{ $labels.instance }} have a replica out of sync'
          description: 'A replica is away or behind. "broker cluster status" says which.'

      - alert: CordwoodCoordinatorUnavailable
        expr: cordwood_coordinator_unloaded_partitions > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} does not serve {{ $value }} partitions of {{ $labels.topic }}'
          description: 'Their groups or transactions stand still. The broker''s log says why.'

  - name: cordwood-storage
    rules:
      - alert: CordwoodOfflinePartitions
        expr: cordwood_offline_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} partitions are offline on {{ $labels.instance }}'
          description: 'A disk has failed, or a partition''s directory is missing. See "A failed disk" in operations.md.'

      - alert: CordwoodLogDirOffline
        expr: cordwood_log_dir_offline == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.dir }} on {{ $labels.instance }} has failed'
          description: 'It stays offline until a restart. See "A failed disk" in operations.md.'

      - alert: CordwoodLogDirFull
        expr: cordwood_log_dir_full == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.dir }} on {{ $labels.instance }} is full'
          description: 'Producers are being refused. See "Freeing space" in retention.md.'

      - alert: CordwoodLogDirFilling
        expr: |
          predict_linear(cordwood_log_dir_free_bytes[6h], 24 * 3600) < 0
          and cordwood_log_dir_free_bytes / cordwood_log_dir_capacity_bytes < 0.3
          or cordwood_log_dir_free_bytes / cordwood_log_dir_capacity_bytes < 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.dir }} on {{ $labels.instance }} is over 90% full, or will be full within a day'
          description: '"broker retention plan" says what can go, and what holds the rest.'

      - alert: CordwoodRecordsDamaged
        expr: cordwood_partition_damaged_offsets > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} damaged offsets of {{ $labels.topic }}-{{ $labels.partition }} on {{ $labels.instance }} have not been restored'
          description: 'They wait for a replica that is down. See "Damage in a cluster" in recovery.md.'

      - alert: CordwoodRecordsLost
        expr: cordwood_partition_lost_offsets > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} offsets of {{ $labels.topic }}-{{ $labels.partition }} on {{ $labels.instance }} were lost to damage'
          description: 'cordwood_partition_lost_range_info names them. See recovery.md.'

      - alert: CordwoodMetadataCopyBehind
        expr: cordwood_metadata_copies_behind > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A log directory on {{ $labels.instance }} has missed a change of topics or settings'
          description: 'A restart catches it up.'

      - alert: CordwoodMetadataFailed
        expr: cordwood_metadata_failed == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot change topics or settings'
          description: 'A disk error has stopped the metadata. Mend the disk and restart.'

      - alert: CordwoodCompactionFailing
        expr: cordwood_cleaner_consecutive_failures > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}-{{ $labels.partition }} on {{ $labels.instance }} is not being compacted'
          description: 'It grows until a round succeeds. The broker''s log has the error.'

      - alert: CordwoodJobFailing
        expr: |
          increase(cordwood_job_failures_total[1h]) > 0
          or (cordwood_job_failures_total > 0 unless last_over_time(cordwood_job_failures_total[1h] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: 'The background job {{ $labels.job_name }} has failed on {{ $labels.instance }}'
          description: 'The broker''s log has the error.'

  - name: cordwood-data
    rules:
      - alert: CordwoodUnreadRecordsRemoved
        expr: |
          increase(cordwood_retention_passed_records_total[1h]) > 0
          or (cordwood_retention_passed_records_total > 0 unless last_over_time(cordwood_retention_passed_records_total[1h] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: 'Records of {{ $labels.topic }} were cut before the group {{ $labels.group }} had read them'
          description: 'A hold makes retention wait for a group. See "Holds" in retention.md.'

      - alert: CordwoodRetentionHoldYielded
        expr: |
          increase(cordwood_retention_hold_yields_total[1h]) > 0
          or (cordwood_retention_hold_yields_total > 0 unless last_over_time(cordwood_retention_hold_yields_total[1h] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: 'A hold on {{ $labels.topic }} has given way to retention.hold.max.bytes'
          description: '"broker retention plan" names the holder. cordwood_retention_held_bytes gives earlier warning.'

      - alert: CordwoodTransactionStuck
        expr: cordwood_oldest_open_transaction_age_seconds > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}'
          description: 'That is past the default transaction.max.timeout.ms, and read_committed consumers wait for it. Run "broker doctor".'

      - alert: CordwoodBackupOld
        expr: time() - max by (job) (cordwood_backup_timestamp_seconds > 0) > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: 'The last backup of {{ $labels.job }} is {{ $value | humanizeDuration }} old'
          description: '"broker backup" has stopped or is failing. This is silent until there has been a first backup.'

      - alert: CordwoodBackupUnverified
        expr: |
          time() - max by (job) (cordwood_backup_verification_timestamp_seconds) > 7 * 86400
          and max by (job) (cordwood_backup_timestamp_seconds) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: 'No backup of {{ $labels.job }} has been verified for a week'
          description: 'Run "broker backup verify" daily.'

  - name: cordwood-security
    rules:
      - alert: CordwoodCertificateExpiring
        expr: cordwood_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.listener }} on {{ $labels.instance }} expires within two weeks'
          description: 'Replace the key store. The broker reads it again without a restart.'

      - alert: CordwoodKeysNotReloaded
        expr: increase(cordwood_key_load_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot read the new {{ $labels.source }} keys of {{ $labels.listener }}'
          description: 'The old ones stay in use. The broker''s log has the error.'
