# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# For a build inside rdma-core, where add-to-rdma-core puts this directory.

rdma_shared_provider(cxidv libcxidv.map
  1 1.0.${PACKAGE_VERSION}
  ah.c
  attach.c
  backlog.c
  context.c
  cq.c
  dm.c
  env.c
  expose.c
  mr.c
  names.c
  pd.c
  poll.c
  pte.c
  qp.c
  recv.c
  ring.c
  send.c
  srq.c
  tags.c
  wr.c
)

publish_headers(infiniband
  cxidv.h
)

rdma_pkg_config("cxidv" "libibverbs" "${CMAKE_THREAD_LIBS_INIT}")

foreach(EXAMPLE ru_pingpong rma)
  rdma_executable(cxidv_${EXAMPLE} examples/${EXAMPLE}.c examples/common.c)
  target_link_libraries(cxidv_${EXAMPLE} LINK_PRIVATE cxidv ibverbs)
endforeach()

file(GLOB PAGES man/*.[1-9])
rdma_man_pages(${PAGES})
