# Prometheus's rules for gputrace. The chart value alerts.enabled installs them as a PrometheusRule.
groups:
  - name: gputrace-runs
    rules:
      - alert: TrainingRunStalled
        expr: max by (namespace, run) (gputrace_run_state{state="Stalled"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The run {{ $labels.namespace }}/{{ $labels.run }} does not move.
          description: Run `kubectl gputrace why -n {{ $labels.namespace }} trainingrun/{{ $labels.run }}`.
      - alert: TrainingRunSlow
        expr: max by (namespace, run) (gputrace_run_state{state="Slow"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The run {{ $labels.namespace }}/{{ $labels.run }} is slower than its baseline.
          description: Run `kubectl gputrace why -n {{ $labels.namespace }} trainingrun/{{ $labels.run }}`.
      - alert: TrainingRunCpuThrottled
        expr: max by (namespace, run) (gputrace_run_cpu_throttled_ratio) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A CPU limit holds the run {{ $labels.namespace }}/{{ $labels.run }} back.
          description: Raise or remove the CPU limit of its pods.
      - alert: TrainingRunHangFound
        expr: sum by (namespace, run) (increase(gputrace_run_verdicts_total{kind="Hang"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A capture found the run {{ $labels.namespace }}/{{ $labels.run }} hung.
          description: "`kubectl gputrace list -n {{ $labels.namespace }}` has the rank and the line."
      - alert: TrainingRunRegressed
        expr: sum by (namespace, run) (increase(gputrace_run_regressions_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: The run {{ $labels.namespace }}/{{ $labels.run }} is slower than at its capture before.
          description: "`kubectl gputrace runs -n {{ $labels.namespace }} {{ $labels.run }}` says what changed."
