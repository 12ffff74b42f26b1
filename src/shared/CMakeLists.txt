target_sources(cleat_objects PRIVATE export.c import.c export_table.c shared.c)
