rule_files: [rules.yaml]
tests:
  - name: a detection pages, and goes on paging for days after the watcher dies
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_suspect_alerting{suspect="thief",method="residual",calibrated="true",instance="a"}
        values: 0 1 stale
      - series: dyemark_suspect_alerting{suspect="innocent",method="residual",calibrated="true",instance="a"}
        values: 0 0 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: DyemarkDetected
      - eval_time: 1m
        alertname: DyemarkDetected
        exp_alerts:
          - exp_labels: {severity: critical, suspect: thief, method: residual, calibrated: "true"}
            exp_annotations:
              summary: "The output of thief depends on our secret key (residual)."
              runbook_url: http://watcher/runbooks#dyemarkdetected
              report_url: http://watcher/v1/suspects/thief/report?method=residual
      - eval_time: 3d
        alertname: DyemarkDetected
        exp_alerts:
          - exp_labels: {severity: critical, suspect: thief, method: residual, calibrated: "true"}
            exp_annotations:
              summary: "The output of thief depends on our secret key (residual)."
              runbook_url: http://watcher/runbooks#dyemarkdetected
              report_url: http://watcher/v1/suspects/thief/report?method=residual
      - eval_time: 1m
        alertname: DyemarkUncalibrated

  - name: an acknowledgement ends it, though a dead worker last said 1
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_suspect_alerting{suspect="thief",method="residual",calibrated="true",instance="a"}
        values: 1 stale
      - series: dyemark_suspect_alerting{suspect="thief",method="residual",calibrated="true",instance="b"}
        values: 1 1 1 0 0
    alert_rule_test:
      - eval_time: 2m
        alertname: DyemarkDetected
        exp_alerts:
          - exp_labels: {severity: critical, suspect: thief, method: residual, calibrated: "true"}
            exp_annotations:
              summary: "The output of thief depends on our secret key (residual)."
              runbook_url: http://watcher/runbooks#dyemarkdetected
              report_url: http://watcher/v1/suspects/thief/report?method=residual
      - eval_time: 3m
        alertname: DyemarkDetected
      - eval_time: 2h
        alertname: DyemarkDetected

  - name: an uncalibrated detection only warns
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_suspect_alerting{suspect="thief",method="works",calibrated="false",instance="a"}
        values: 1 1
    alert_rule_test:
      - eval_time: 1m
        alertname: DyemarkDetected
      - eval_time: 1m
        alertname: DyemarkUncalibrated
        exp_alerts:
          - exp_labels: {severity: warning, suspect: thief, method: works, calibrated: "false"}
            exp_annotations:
              summary: "An uncalibrated method, works, flags thief."
              runbook_url: http://watcher/runbooks#dyemarkuncalibrated
              report_url: http://watcher/v1/suspects/thief/report?method=works

  - name: unmarked traffic pages until a doctor finds it marked
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_doctor_unmarked_deployments
        values: 0 2 stale _x200 0
    alert_rule_test:
      - eval_time: 0m
        alertname: DyemarkTrafficUnmarked
      - eval_time: 1m
        alertname: DyemarkTrafficUnmarked
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "2 deployment(s) of our model serve unmarked replies."
              runbook_url: http://watcher/runbooks#dyemarktrafficunmarked
      - eval_time: 3h
        alertname: DyemarkTrafficUnmarked
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "2 deployment(s) of our model serve unmarked replies."
              runbook_url: http://watcher/runbooks#dyemarktrafficunmarked
      - eval_time: 4h
        alertname: DyemarkTrafficUnmarked

  - name: a suspect is stale after its deadline
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_suspect_stale_timestamp_seconds{suspect="late"}
        values: 600x30
      - series: dyemark_suspect_stale_timestamp_seconds{suspect="fresh"}
        values: 9000x30
    alert_rule_test:
      - eval_time: 10m
        alertname: DyemarkSuspectStale
      - eval_time: 20m
        alertname: DyemarkSuspectStale
        exp_alerts:
          - exp_labels: {severity: warning, suspect: late}
            exp_annotations:
              summary: "late has missed a scheduled verdict."
              runbook_url: http://watcher/runbooks#dyemarksuspectstale

  - name: failing and spent suspects warn, unless they are paused
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_suspect_watched{suspect="down"}
        values: 1x30
      - series: dyemark_suspect_failing{suspect="down"}
        values: 1x30
      - series: dyemark_suspect_budget_spent{suspect="down"}
        values: 0x30
      - series: dyemark_suspect_watched{suspect="costly"}
        values: 1x30
      - series: dyemark_suspect_failing{suspect="costly"}
        values: 0x30
      - series: dyemark_suspect_budget_spent{suspect="costly"}
        values: 1x30
      - series: dyemark_suspect_watched{suspect="paused"}
        values: 0x30
      - series: dyemark_suspect_failing{suspect="paused"}
        values: 1x30
      - series: dyemark_suspect_budget_spent{suspect="paused"}
        values: 1x30
    alert_rule_test:
      - eval_time: 5m
        alertname: DyemarkSuspectFailing
      - eval_time: 20m
        alertname: DyemarkSuspectFailing
        exp_alerts:
          - exp_labels: {severity: warning, suspect: down}
            exp_annotations:
              summary: "Probing down fails."
              runbook_url: http://watcher/runbooks#dyemarksuspectfailing
      - eval_time: 1m
        alertname: DyemarkBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, suspect: costly}
            exp_annotations:
              summary: "A budget stopped the last round of costly."
              runbook_url: http://watcher/runbooks#dyemarkbudgetspent

  - name: a watcher that is stuck is silent
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_watcher_heartbeat_timestamp_seconds
        values: 0+60x10 600x20
    alert_rule_test:
      - eval_time: 10m
        alertname: DyemarkWatcherSilent
      - eval_time: 20m
        alertname: DyemarkWatcherSilent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No watcher is at work."
              runbook_url: http://watcher/runbooks#dyemarkwatchersilent

  - name: and so is one that is gone
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_watcher_heartbeat_timestamp_seconds
        values: 0 stale
    alert_rule_test:
      - eval_time: 10m
        alertname: DyemarkWatcherSilent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No watcher is at work."
              runbook_url: http://watcher/runbooks#dyemarkwatchersilent

  - name: a doctor without an answer warns
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_doctor_complete
        values: 1x10 0x30
      - series: dyemark_doctor_stale_timestamp_seconds
        values: 9000x40
      - series: dyemark_watcher_heartbeat_timestamp_seconds
        values: 0+60x40
    alert_rule_test:
      - eval_time: 10m
        alertname: DyemarkDoctorFailing
      - eval_time: 30m
        alertname: DyemarkDoctorFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The scheduled doctor can't tell whether traffic is marked."
              runbook_url: http://watcher/runbooks#dyemarkdoctorfailing

  - name: so does one that has stopped running
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_doctor_complete
        values: 1x40
      - series: dyemark_doctor_stale_timestamp_seconds
        values: 600x40
      - series: dyemark_watcher_heartbeat_timestamp_seconds
        values: 0+60x40
    alert_rule_test:
      - eval_time: 10m
        alertname: DyemarkDoctorFailing
      - eval_time: 30m
        alertname: DyemarkDoctorFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The scheduled doctor can't tell whether traffic is marked."
              runbook_url: http://watcher/runbooks#dyemarkdoctorfailing

  - name: and one that has never run
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_watcher_heartbeat_timestamp_seconds
        values: 0+60x40
    alert_rule_test:
      - eval_time: 10m
        alertname: DyemarkDoctorFailing
      - eval_time: 30m
        alertname: DyemarkDoctorFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The scheduled doctor can't tell whether traffic is marked."
              runbook_url: http://watcher/runbooks#dyemarkdoctorfailing

  - name: a drill pages as a test, and ends by itself
    interval: 1m
    external_labels: {dyemark_url: "http://watcher"}
    input_series:
      - series: dyemark_drill_caught_timestamp_seconds
        values: _ 60x30
    alert_rule_test:
      - eval_time: 0m
        alertname: DyemarkDrill
      - eval_time: 2m
        alertname: DyemarkDrill
        exp_alerts:
          - exp_labels: {severity: critical, drill: "true"}
            exp_annotations:
              summary: "This is a test. A drill caught its own student, and nobody is suspected."
              runbook_url: http://watcher/runbooks#dyemarkdrill
      - eval_time: 2m
        alertname: DyemarkDetected
      - eval_time: 17m
        alertname: DyemarkDrill
