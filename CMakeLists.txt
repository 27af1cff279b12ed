cmake_minimum_required(VERSION 3.20)

project(GliomaSeg)

# The catalogue links to these. Whoever publishes the extension sets the two addresses, here and in GliomaSeg.json.
set(GliomaSeg_REPOSITORY "https://example.org/GliomaSeg" CACHE STRING "The repository's web page")
set(GliomaSeg_RAW_FILES "${GliomaSeg_REPOSITORY}/raw/main" CACHE STRING "Where its files are served as they are")

set(EXTENSION_HOMEPAGE "${GliomaSeg_REPOSITORY}")
set(EXTENSION_CONTRIBUTORS "The GliomaSeg contributors")
set(EXTENSION_DESCRIPTION "Outline, measure and compare brain tumours on MRI with a click, a box or one button.")
set(EXTENSION_ICONURL "${GliomaSeg_RAW_FILES}/Resources/Icons/GliomaSeg.png")
set(EXTENSION_SCREENSHOTURLS "${GliomaSeg_RAW_FILES}/docs/images/result.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(GliomaSeg)

# The macro installs only what lies below the folder that calls it, so the core gets a call of its own.
file(GLOB_RECURSE core RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS GliomaSegLib/*.py)
file(GLOB_RECURSE resources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS Resources/*.npz Resources/*.png)
slicerMacroBuildScriptedModule(NAME GliomaSegCore SCRIPTS ${core} RESOURCES ${resources})

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
