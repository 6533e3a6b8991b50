# Each head without one family of features, and with the task's description alone.
study: feature-ablation
sets:
  - {source: appworld, decision: tool-shortlisting, protocol: paper}
  # This set has a history for the dependency family to read, and adds about a minute:
  # - {source: tau2, decision: next-tool-call, methods: [tabagent]}
methods: [tabagent, tabagent-paper]
seeds: [20260720]  # The paper has three; one keeps all the studies within minutes.
