# The share of each feature and family in the scores of the paper's head, on held-out rows.
study: shap
sets:
  - {source: appworld, decision: tool-shortlisting, protocol: paper}
methods: [tabagent-paper]
seeds: [20260720]
