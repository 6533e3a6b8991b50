# Quality by the size of the answer and by how new it is to training, and which tools are missed.
study: errors
sets:
  - {source: appworld, decision: tool-shortlisting, protocol: paper}
methods: [tabagent, tabagent-paper, bm25, popularity]
seeds: [20260720]  # The paper has three; one keeps all the studies within minutes.
rare: 5  # A tool is rare if at most this many training decisions chose it.
