# Prometheus alerting rules for damond. They assume a scrape job called damond.
groups:
  - name: damond
    rules:
      - alert: DamondDown
        expr: up{job="damond"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: damond is not answering, so paged-out memory is no longer prefetched.
      - alert: DamondStuck
        expr: changes(damond_last_tick_timestamp_seconds[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: damond answers, but its loop finishes no ticks.
      - alert: DamondProblem
        expr: damond_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: damond reports a problem. Run `damond status`.
      - alert: DamondOverStallBudget
        expr: >-
          rate(damond_stall_seconds_total[15m]) > 2 * damond_stall_budget_ratio
          and damond_dry_run == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} stalls for over twice its budget. See `damond restore`."
      - alert: DamondPageoutHeld
        expr: damond_state{state="held"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Paging out has stopped for {{ $labels.target }}. `damond status` says why."
      - alert: DamondModelFallback
        expr: avg_over_time(damond_model_fallback[6h]) > 0.5
        labels: {severity: info}
        annotations:
          summary: "Idle age mostly decides for {{ $labels.target }}. A trained model may do better."
