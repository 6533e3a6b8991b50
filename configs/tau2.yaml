# τ²-bench: which tools does a customer's opening message need, and which tool comes next?
benchmark: tau2
data:
  results: true  # False shrinks the paper edition from 372 MB to 8 MB, and leaves out next-tool-call.

decisions:
  tool-shortlisting:  # Each domain on its own, and as the slice `all` the merged catalog.
    metrics: [p_at_r, recall_at_9]
    methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, popularity, chance,
              dsr-zs, dsr-ft, dsr-ft-synth, dsr-ft-masked, dsr-ft-masked-synth, few-shot, ft-slm]
    dsr: {variants: 4}
    apart: {dsr: {epochs: 2}}  # As in the paper: three epochs on the merged catalog, and two in each domain.
    paper_card:
      features:
        - &message {name: message, family: state, type: text, operator: text, source: context.request}
        - &words {name: message_words, family: state, type: number, operator: word-count, source: context.request}
        - &tool {name: tool, family: schema, type: category, operator: category, source: id}
        - {name: tool_description, family: schema, type: text, operator: text, source: description}
        - {name: cosine, family: state, type: number, operator: centred-cosine, source: context.request}
        - {name: jaccard, family: state, type: number, operator: jaccard, source: context.request}
        - &name_jaccard {name: name_jaccard, family: state, type: number, operator: jaccard, source: context.request,
                         against: id_words}
        # Only the paper's protocol tells the domain.
        - {name: in_domain, family: state, type: number, operator: listed, source: context.domain, against: domains}
        - &prior {name: prior, family: dependency, type: number, operator: prior}
    caveats:
      ft-slm: five folds, where the paper has three for each domain
    editions:
      paper:  # As in the paper, inner folds pick among five ways to make four variants, which takes 20 more fits.
        synth: {kind: auto, variants: 4}
      compact:
        seeds: [20260720]
        caveats:
          tabagent-paper-synth: two rule paraphrases, to save time, where the paper picks among five ways to make four
    protocols:
      paper:
        views:
          bm25: {request_chars: 400, candidate: null}
          dsr-*: {request_chars: 200, candidate: null}
          few-shot: {candidate: null}
          ft-slm: {candidate: null}
  next-tool-call:
    metrics: [p_at_r, recall_at_3, recall_at_7]
    methods: [tabagent, tabagent-static, tabagent-paper, minilm-lr, bm25, popularity, chance]
    seeds: [20260720]
    editions:
      compact:  # The paper does not score this decision, and its recipe takes a quarter of an hour on it.
        methods: [tabagent, tabagent-static, minilm-lr, bm25, popularity, chance]

study_cards:
  tool-shortlisting-by-agent:  # The paper's card for its transfer, data and rename studies has no descriptions.
    features:
      - *message
      - *words
      - *tool
      - {name: name_cosine, family: state, type: number, operator: centred-cosine, source: context.request,
         against: id_words}
      - *name_jaccard
      - *prior

folds: {stratify: true}
seeds: [20260720, 20260726, 20260727]
conceal_ids: true  # A telecom task's id lists its faults, and so its tools.
