target_sources(cleat_objects PRIVATE log.c pool.c settings.c sys.c)
