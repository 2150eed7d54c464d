# The thresholds are starting points. A rule whose recipe is not running finds nothing and stays quiet.
groups:
  - name: perfstream-health
    rules:
      - alert: PerfstreamDown
        expr: up{job="perfstream"} < 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "perfstream on {{ $labels.instance }} does not answer"
      - alert: PerfstreamWorkerRestarting
        expr: increase(perfstream_daemon_worker_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "perfstream's worker on {{ $labels.instance }} keeps being restarted"
      - alert: PerfstreamMemoryNearBudget
        expr: perfstream_daemon_memory_used_bytes / perfstream_daemon_memory_budget_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "New sessions on {{ $labels.instance }} may be refused for lack of memory"
      - alert: PerfstreamSessionFailed
        expr: perfstream_session_failed > 0
        labels: {severity: warning}
        annotations:
          summary: "Session {{ $labels.session }} on {{ $labels.instance }} failed to start; perfstream status says why"
      - alert: PerfstreamHistoryFailing
        expr: perfstream_history_failing > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The history of {{ $labels.session }} on {{ $labels.instance }} cannot be written; perfstream status says why"
      - alert: PerfstreamHistoryShortOfRoom
        expr: perfstream_history_short_of_room > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, so the history of {{ $labels.session }} is cut short"
      - alert: PerfstreamHistoryLosing
        expr: increase(perfstream_history_lost_samples_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The history of {{ $labels.session }} on {{ $labels.instance }} has missed samples"
      - alert: PerfstreamThinning
        expr: rate(perfstream_session_lost_samples_total{where="thinned"}[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Something floods session {{ $labels.session }} on {{ $labels.instance }}; perfstream query names the event and the unit"
      - alert: PerfstreamLosingSamples
        expr: sum by (instance, session, where) (rate(perfstream_session_lost_samples_total{where!="thinned"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Session {{ $labels.session }} loses samples ({{ $labels.where }}), so its metrics are too low"
      - alert: PerfstreamOverCpuBudget
        expr: rate(perfstream_session_gap_seconds_total{where="budget"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Session {{ $labels.session }} is blind {{ $value | humanizePercentage }} of the time to keep its CPU budget"
      - alert: PerfstreamSessionPaused
        expr: perfstream_session_paused > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Session {{ $labels.session }} has been paused for an hour"
      - alert: PerfstreamPairsOverflowing
        expr: rate(perfstream_session_pairs_dropped_total{reason="full"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pair {{ $labels.pair }} of session {{ $labels.session }} needs a higher max_open"
      - alert: PerfstreamSeriesOverflowing
        expr: increase(perfstream_session_overflow_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.metric }} of session {{ $labels.session }} has no room for new labels; raise its max_series"

  # A series with labels first appears with a count in it, in which rate() sees no rise. So where these rules mean
  # rate(X[5m]), they take X / 300 if all of X was counted within those 5 minutes. That is so if a scrape of its session
  # lacked X in that time, or if the session is younger. A series that is new only to Prometheus is neither.
  - name: perfstream-recipes
    rules:
      - alert: OutOfMemoryKill
        expr: |
          (
            (perfstream_oom_kills_total unless count_over_time(perfstream_oom_kills_total[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_oom_kills_total[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The OOM killer ended a task on {{ $labels.instance }}"
      - alert: CrashLoop
        expr: |
          sum by (instance, session, unit, signal) (
            (perfstream_fatal_signals_total{signal=~"SIG(SEGV|ABRT|BUS|ILL|FPE|SYS|TRAP)"} unless count_over_time(perfstream_fatal_signals_total{signal=~"SIG(SEGV|ABRT|BUS|ILL|FPE|SYS|TRAP)"}[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_fatal_signals_total{signal=~"SIG(SEGV|ABRT|BUS|ILL|FPE|SYS|TRAP)"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Processes of {{ or $labels.unit `no unit` }} on {{ $labels.instance }} keep dying of {{ $labels.signal }}"
      - alert: ExecStorm
        expr: |
          sum by (instance, session) (
            (perfstream_execs_total unless count_over_time(perfstream_execs_total[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_execs_total[5m])
          ) > 200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} starts {{ $value | humanize }} programs a second"
      - alert: RunQueueSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, session, le) (
            (perfstream_runqueue_latency_seconds_bucket
              unless count_over_time(perfstream_runqueue_latency_seconds_bucket[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_runqueue_latency_seconds_bucket[5m])
          )) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tasks on {{ $labels.instance }} wait {{ $value | humanizeDuration }} for a CPU (99th percentile)"
      - alert: NoisyNeighbour
        expr: |
          sum by (instance, session, unit, previous_unit) (
            (perfstream_runqueue_wait_by_unit_seconds_total
              unless count_over_time(perfstream_runqueue_wait_by_unit_seconds_total[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_runqueue_wait_by_unit_seconds_total[5m])
          ) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tasks of {{ or $labels.unit `no unit` }} on {{ $labels.instance }} wait for CPUs that tasks of {{ or $labels.previous_unit `no unit` }} have"
      - alert: DiskSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, session, device, le) (
            (perfstream_block_latency_seconds_bucket
              unless count_over_time(perfstream_block_latency_seconds_bucket[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_block_latency_seconds_bucket[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} on {{ $labels.instance }} takes {{ $value | humanizeDuration }} (99th percentile)"
      - alert: DiskErrors
        expr: |
          (
            (perfstream_block_errors_total unless count_over_time(perfstream_block_errors_total[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_block_errors_total[5m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests to device {{ $labels.device }} on {{ $labels.instance }} fail"
      - alert: TcpRetransmits
        expr: |
          sum by (instance, session, peer) (
            (perfstream_tcp_retransmits_total unless count_over_time(perfstream_tcp_retransmits_total[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_tcp_retransmits_total[5m])
          ) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps sending segments to {{ $labels.peer }} again"
      - alert: TcpConnectSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, session, le) (
            (perfstream_tcp_connect_duration_seconds_bucket
              unless count_over_time(perfstream_tcp_connect_duration_seconds_bucket[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_tcp_connect_duration_seconds_bucket[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Connecting from {{ $labels.instance }} takes {{ $value | humanizeDuration }} (99th percentile)"
      - alert: SyncSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, session, le) (
            (perfstream_syscall_duration_seconds_bucket{syscall=~"fsync|fdatasync"}
              unless count_over_time(perfstream_syscall_duration_seconds_bucket{syscall=~"fsync|fdatasync"}[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_syscall_duration_seconds_bucket{syscall=~"fsync|fdatasync"}[5m])
          )) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "fsync in session {{ $labels.session }} takes {{ $value | humanizeDuration }} (99th percentile)"
      - alert: ResourceErrors
        expr: |
          sum by (instance, session, errno) (
            (perfstream_syscall_errors_total{errno=~"EMFILE|ENFILE|ENOSPC|ENOMEM"}
              unless count_over_time(perfstream_syscall_errors_total{errno=~"EMFILE|ENFILE|ENOSPC|ENOMEM"}[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_syscall_errors_total{errno=~"EMFILE|ENFILE|ENOSPC|ENOMEM"}[5m])
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "System calls in session {{ $labels.session }} fail with {{ $labels.errno }}"
      - alert: MemoryStalls
        expr: |
          sum by (instance, session) (
            (perfstream_memory_stall_duration_seconds_sum
              unless count_over_time(perfstream_memory_stall_duration_seconds_sum[5m])
              >= on (job, instance, session) group_left ()
              (count_over_time(perfstream_session_samples_total[5m]) unless perfstream_session_age_seconds < 300)
            ) / 300 or rate(perfstream_memory_stall_duration_seconds_sum[5m])
          ) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tasks in session {{ $labels.session }} stall on memory for {{ $value | humanizeDuration }} each second"
