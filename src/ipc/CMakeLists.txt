target_sources(cleat_objects PRIVATE memfd.c service.c socket.c)
