# Our head's confidence and deferral beside the paper's score-gap rule.
study: calibration
sets:
  - {source: appworld, decision: tool-shortlisting, protocol: paper}
  - {source: tau2, decision: next-tool-call, methods: [tabagent]}  # The paper's head is slow on its 5,000 decisions.
methods: [tabagent, tabagent-paper]
seeds: [20260720]
