# Mind2Web: which element of a web page comes next, and is it clicked, typed into or selected from?
benchmark: mind2web
data:  # For the paper edition.
  element_tasks: 150
  elements_offered: 50
  seed: 0

decisions:
  operation-selection:
    metrics: [macro_f1, accuracy]
    methods: [tabagent, tabagent-static, tabagent-paper, minilm-lr, bm25, popularity, chance,
              dsr-zs, dsr-ft, dsr-ft-masked, few-shot, ft-slm]
    paper_card:
      features:
        - &instruction {name: instruction, family: state, type: text, operator: text, source: context.request}
        - &website {name: website, family: state, type: category, operator: category, source: context.website}
        - &domain {name: domain, family: state, type: category, operator: category, source: context.domain}
        - &subdomain {name: subdomain, family: state, type: category, operator: category, source: context.subdomain}
        - &step {name: step, family: state, type: number, operator: number, source: context.step}
        - &previous {name: previous, family: dependency, type: text, operator: text, source: context.previous}
        # Only the paper's protocol tells the target.
        - {name: target_tag, family: state, type: category, operator: category, source: context.target_tag}
        - {name: target_type, family: state, type: category, operator: category, source: context.target_type}
    editions:
      compact: {seeds: [20260720]}
    protocols:
      paper:
        methods: [tabagent, tabagent-static, tabagent-paper, tag-lookup, minilm-lr, bm25, popularity, chance,
                  dsr-zs, dsr-ft, dsr-ft-masked, few-shot, ft-slm]
  element-selection:
    metrics: [recall_at_3, recall_at_5]
    # No element is on offer twice, so popularity would be chance.
    methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, chance,
              dsr-zs, dsr-ft, dsr-ft-masked, cross-encoder, few-shot]
    seeds: [20260720]
    dsr: {epochs: 2}
    few_shot: {per_candidate: true}
    paper_card:
      features:
        - *instruction
        - *website
        - *domain
        - *subdomain
        - *step
        - *previous
        - {name: tag, family: schema, type: category, operator: category, source: tag}
        - {name: type, family: schema, type: category, operator: category, source: type}
        - {name: clickable, family: schema, type: number, operator: number, source: clickable}
        - {name: x, family: schema, type: number, operator: number, source: x}
        - {name: y, family: schema, type: number, operator: number, source: y}
        - {name: width, family: schema, type: number, operator: number, source: width}
        - {name: height, family: schema, type: number, operator: number, source: height}
        - {name: area, family: schema, type: number, operator: number, source: area}
        - {name: attribute_text, family: schema, type: text, operator: text, source: attribute_text}
    caveats:
      cross-encoder: the model and its sample of negatives are our choice, as our sources do not give the paper's
      tabagent-paper-synth: one model with variants from the training folds, where the paper has one for each web domain,
        with variants from 592 further tasks too
    protocols:
      paper:
        views:
          bm25: {candidate: attribute_text, candidate_chars: 200}
          dsr-*: {request_chars: 256, candidate: attribute_text, candidate_chars: 200}
          cross-encoder: {candidate: attribute_text}
          few-shot: {candidate: attribute_text}

folds: {stratify: true}
seeds: [20260720, 20260726, 20260727]
conceal_ids: true  # Macro-F1 is stored by class, which beside a step's id would be its label.
