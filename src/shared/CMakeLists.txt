target_sources(cleat_objects PRIVATE export.c import.c ledger.c shared.c)
