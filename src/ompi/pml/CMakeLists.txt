target_sources(cleat-ompi PRIVATE
	agree.c communicator.c component.c datatype.c network.c peers.c probe.c progress.c receive.c
	request.c send.c wait.c)
