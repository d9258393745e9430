version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  ignore_only:
    # Generated code finds NewRecord and Encoding through either file.
    IMPORT_NO_PUBLIC:
      - proto/outrigger/v1/producer.proto
