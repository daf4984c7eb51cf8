# promtool's tests of the chart's alerts.
rule_files: [../charts/gputrace/files/alerts.yaml]
tests:
  - name: a state must last
    interval: 1m
    input_series:
      - {series: 'gputrace_run_state{namespace="a", run="hung", state="Stalled"}', values: 0 1x20}
      - {series: 'gputrace_run_state{namespace="a", run="paused", state="Stalled"}', values: 0 1 1 0x20}
      - {series: 'gputrace_run_state{namespace="a", run="slow", state="Slow"}', values: 1x20}
      - {series: 'gputrace_run_state{namespace="a", run="well", state="Moving"}', values: 1x20}
      - {series: 'gputrace_run_cpu_throttled_ratio{namespace="a", run="slow"}', values: 0.8x20}
      - {series: 'gputrace_run_cpu_throttled_ratio{namespace="a", run="well"}', values: 0.05x20}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="TrainingRunStalled", run="hung"}', value: 1}
          - {labels: '{alertname="TrainingRunSlow", run="slow"}', value: 1}
          - {labels: '{alertname="TrainingRunCpuThrottled", run="slow"}', value: 1}
    alert_rule_test:
      - alertname: TrainingRunStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: a, run: hung, severity: critical}
            exp_annotations:
              summary: The run a/hung does not move.
              description: Run `kubectl gputrace why -n a trainingrun/hung`.
  - name: a count must rise, and a restart of the operator is no rise
    interval: 1m
    input_series:
      - {series: 'gputrace_run_verdicts_total{namespace="a", run="hung", kind="Hang"}', values: 0 0 1x20}
      - {series: 'gputrace_run_verdicts_total{namespace="a", run="well", kind="None"}', values: 0+1x20}
      - {series: 'gputrace_run_verdicts_total{namespace="a", run="restarted", kind="Hang"}', values: 3 3 0x20}
      - {series: 'gputrace_run_regressions_total{namespace="a", run="slow"}', values: 0 0 1x20}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TrainingRunHangFound", run="hung"}', value: 1}
          - {labels: '{alertname="TrainingRunRegressed", run="slow"}', value: 1}
