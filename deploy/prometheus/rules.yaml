# Each runbook_url is a section of docs/runbooks.md, which the control API serves at /runbooks.
# Set the external label `dyemark_url` to the address at which people reach that API.
groups:
  - name: dyemark
    rules:
      # While no watcher answers, these two keep their last values for as long as Prometheus runs.
      - record: dyemark:suspect_alerting
        expr: >-
          max by (suspect, method, calibrated) (dyemark_suspect_alerting)
          or last_over_time(dyemark:suspect_alerting[1h])
      - record: dyemark:unmarked_deployments
        expr: max(dyemark_doctor_unmarked_deployments) or last_over_time(dyemark:unmarked_deployments[1h])

      - alert: DyemarkDetected
        expr: dyemark:suspect_alerting{calibrated="true"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The output of {{ $labels.suspect }} depends on our secret key ({{ $labels.method }})."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarkdetected"
          report_url: "{{ $externalLabels.dyemark_url }}/v1/suspects/{{ $labels.suspect }}/report?method={{ $labels.method }}"

      # It takes the route of a real detection, to prove that route.
      - alert: DyemarkDrill
        expr: time() - max(dyemark_drill_caught_timestamp_seconds) < 900
        labels: {severity: critical, drill: "true"}
        annotations:
          summary: "This is a test. A drill caught its own student, and nobody is suspected."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarkdrill"

      - alert: DyemarkTrafficUnmarked
        expr: dyemark:unmarked_deployments > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} deployment(s) of our model serve unmarked replies."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarktrafficunmarked"

      - alert: DyemarkUncalibrated
        expr: dyemark:suspect_alerting{calibrated="false"} == 1
        labels: {severity: warning}
        annotations:
          summary: "An uncalibrated method, {{ $labels.method }}, flags {{ $labels.suspect }}."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarkuncalibrated"
          report_url: "{{ $externalLabels.dyemark_url }}/v1/suspects/{{ $labels.suspect }}/report?method={{ $labels.method }}"

      - alert: DyemarkSuspectStale
        expr: time() > max by (suspect) (dyemark_suspect_stale_timestamp_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.suspect }} has missed a scheduled verdict."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarksuspectstale"

      - alert: DyemarkSuspectFailing
        expr: max by (suspect) (dyemark_suspect_failing * dyemark_suspect_watched) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Probing {{ $labels.suspect }} fails."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarksuspectfailing"

      - alert: DyemarkBudgetSpent
        expr: max by (suspect) (dyemark_suspect_budget_spent * dyemark_suspect_watched) == 1
        labels: {severity: warning}
        annotations:
          summary: "A budget stopped the last round of {{ $labels.suspect }}."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarkbudgetspent"

      - alert: DyemarkWatcherSilent
        expr: absent(time() - dyemark_watcher_heartbeat_timestamp_seconds < 120)
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "No watcher is at work."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarkwatchersilent"

      - alert: DyemarkDoctorFailing
        expr: >-
          absent(dyemark_doctor_complete == 1 and dyemark_doctor_stale_timestamp_seconds > time())
          and on () dyemark_watcher_heartbeat_timestamp_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The scheduled doctor can't tell whether traffic is marked."
          runbook_url: "{{ $externalLabels.dyemark_url }}/runbooks#dyemarkdoctorfailing"
