target_sources(cleat_objects PRIVATE queue.c)
