target_sources(cleat-fi PRIVATE arrive.c backlog.c buffer.c channel.c choice.c completions.c copy.c counter.c
	departure.c engine.c fetch.c stand_in.c stats.c
	inbox.c match.c progress.c push.c receive.c report.c seek.c send.c span.c special.c stage.c store.c
	access.c atomic.c board.c direct.c order.c region.c serve.c share.c view.c)
