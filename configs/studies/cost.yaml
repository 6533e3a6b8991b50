# Latency from request to ranking, cost per decision, and the Pareto front. Run it on an idle machine.
study: cost
sets:
  - {source: appworld, decision: tool-shortlisting, protocol: paper}
methods: [tabagent, tabagent-static, tabagent-paper,
          bm25, popularity, minilm-lr, dsr-zs, ft-slm]  # The last needs --neural.
seeds: [20260720]
requests: 40  # Timed in each fold, one at a time.
prices:  # The paper's.
  cpu_threads: 4  # Charged for, whether or not a method uses them.
  vcpu_hour_usd: 0.063
  gpu_hour_usd: 0.27  # 0.25 kW x 1.4 PUE x $0.20 per kWh, and $0.20 an hour for the card.
references:  # Quoted and not run. The replaced LLM has a quality of 100 by definition.
  gpt-5.4: {p_at_r: 100, latency_s: 7.5, cost_usd: 0.052}
