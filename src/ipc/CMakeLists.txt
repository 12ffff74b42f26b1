target_sources(cleat_objects PRIVATE memfd.c name.c service.c socket.c)
