site_name: sknondecomp
theme: readthedocs
exclude_docs: '*.py'
extra_css: [site.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/shared_parameters.py]
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}
            inherited_members: true
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start: [index.md, tutorial.md, gallery.md]
  - Guides:
      - measures.md
      - tuning.md
      - decisions.md
      - tables.md
      - time.md
      - real-data.md
      - plugin.md
      - quantification.md
      - subgroups.md
      - review.md
      - text.md
      - multilabel.md
  - Your own network: [criteria.md, modules.md]
  - Production: [storage.md, streams.md, upgrading.md]
  - Evidence: [benchmarks.md, benchmark-data.md, published.md, limits.md]
  - Reference: [api.md, methods.md, glossary.md, references.md]
  - Maintainers: [architecture.md]
