cleat_test(survival LIBRARIES harness cleat rt SOURCES
	absence.c bad_bytes.c containers.c conversation.c crashes.c doorbells.c first_contact.c
	impostor.c main.c overload.c shortage.c soak.c stalls.c
	../provider/one_sided.c ../provider/suite.c)

# cleat_survival_test(NAME LABELS COMMAND...): the command may start with NAME=VALUE words.
function(cleat_survival_test name labels)
	add_test(NAME ${name} COMMAND env FI_PROVIDER_PATH=$<TARGET_FILE_DIR:cleat-fi> ${ARGN})
	set_tests_properties(${name} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77)
endfunction()

set(survival $<TARGET_FILE:test_survival>)
set(provider $<TARGET_FILE:test_provider>)
set(away ${PROJECT_SOURCE_DIR}/scripts/hosts env CLEAT_TEST_PEER_HOST=10.77.0.2)

cleat_survival_test(crashes_full slow CLEAT_TEST_FULL=1 ${survival} *any_moment*)
cleat_survival_test(flood_full slow CLEAT_TEST_FULL=1 ${survival} a_flood*)
cleat_survival_test(shortage_full slow CLEAT_TEST_FULL=1 ${survival} a_shortage*)
cleat_survival_test(crashes_across_hosts slow ${away} ${survival} *any_moment*)
cleat_survival_test(shortage_across_hosts slow ${away} ${survival} a_shortage*)

if(CLEAT_SANITIZE)
	return()
endif()

cleat_survival_test(soak slow CLEAT_TEST_SECONDS=1200 ${away} ${survival} a_soak*)

set(check_model ${CMAKE_CURRENT_SOURCE_DIR}/check-model)
cleat_survival_test(link_model "" ${check_model} 2)
cleat_survival_test(link_model_full slow
	${check_model} 3 GRACE ORDER RETURN SECOND_LOOK REWAKE WAS_ARMED)

add_executable(filtered filtered.c)
target_link_libraries(filtered PRIVATE harness)
set(confine CLEAT_TEST_FILTER=$<TARGET_FILE:filtered> ${PROJECT_SOURCE_DIR}/scripts/confine)

cleat_survival_test(confined "" ${confine} user filtered no-shm -- ${survival} a_soak*)
foreach(restriction user filtered small-shm no-shm apart)
	cleat_survival_test(provider_${restriction} slow ${confine} ${restriction} -- ${provider})
endforeach()
# The guest sets Yama's ptrace_scope to 1, which binds only an ordinary user.
cleat_survival_test(provider_yama "slow;guest" ${confine} user -- ${provider})

set(scale ${confine} user -- $<TARGET_FILE:cleat-scale-fabric> cleat)
cleat_survival_test(scale "" ${scale} 48 8)
cleat_survival_test(scale_full slow ${scale} 512 8)
