# Quality against the number of training runs, and how many runs give 90% of the full pool's.
study: data-efficiency
sets:
  - {source: appworld, decision: tool-shortlisting, protocol: paper}
  - {source: appworld, decision: tool-shortlisting, protocol: paper, methods: [tabagent-paper], seeds: [0]}
  - {source: tau2, decision: tool-shortlisting-by-agent, per_agent: true}
methods: [tabagent]
sizes: [4, 8, 16, 32, 64, 128, 256]
# Each seed draws other runs. The paper has ten; these, and one for its slow head, keep all the studies within minutes.
seeds: [0, 1, 2]
