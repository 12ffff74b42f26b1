target_sources(cleat-ompi PRIVATE
	component.c device.c exposed.c origin.c pending.c progress.c stream.c sync.c target.c)
