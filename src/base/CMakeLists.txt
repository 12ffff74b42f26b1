target_sources(cleat_objects PRIVATE lock.c log.c pool.c settings.c sys.c table.c thread.c)
