project:
  type: website
  output-dir: _docs

filters: [tidy.lua]

format:
  html:
    theme: default  # the others fetch fonts from the web
    css: styles.css
    toc: true
    html-math-method: mathml
    grid:
      body-width: 950px

website:
  title: protonbs
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 1
    contents:
      - text: Get started
        href: index.ipynb
      - section: The papers
        contents: papers/*
      - section: Guides
        contents: guides/*
      - section: Text
        contents:
          - text/*.ipynb
          - section: Models
            contents: text/models/*
          - section: Several labels
            contents: text/multilabel/*
          - section: LLM optimization
            contents: text/optimization/*
      - section: Images
        contents:
          - image/*.ipynb
          - section: Models
            contents: image/models/*
          - section: Training
            contents: image/training/*
      - section: Core
        contents:
          - core/*.ipynb
          - loading.ipynb
          - standalone.ipynb
      - section: Data
        contents:
          - data/*.ipynb
          - section: Readers
            contents: data/readers/*
      - section: Export
        contents: export/*
      - section: Command line and report
        contents:
          - cli/*.ipynb
          - reporting/*.ipynb
      - section: Experiments
        contents:
          - experiments/*.ipynb
          - section: Datasets
            contents: experiments/datasets/*
          - section: Baselines
            contents: experiments/baselines/*
          - section: Evaluation
            contents: experiments/evaluation/*
          - section: Benchmarks
            contents: experiments/benchmarks/*
          - section: Summaries
            contents: experiments/summaries/*
      - section: Figures
        contents:
          - figures/*.ipynb
