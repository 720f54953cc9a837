find_package(Boost 1.74 REQUIRED CONFIG)
terrace_layer(server terrace_engine Boost::headers)
# Beast and nlohmann's templates are slow to optimise, and a request spends its time elsewhere.
terrace_optimise_lightly(terrace_server)

include(${PROJECT_SOURCE_DIR}/web/Embed.cmake)
terrace_embed_web_page(terrace_server)
