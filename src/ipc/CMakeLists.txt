target_sources(cleat_objects PRIVATE directory.c memfd.c name.c reserve.c service.c shortage.c socket.c)
