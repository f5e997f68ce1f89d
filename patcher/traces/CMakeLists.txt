add_library(cupatch_traces STATIC
  inputs.c owning_map.c selection.c diff/coverage.c diff/diff.c diff/digest.c diff/divergence.c
  diff/pairing.c diff/provenance.c diff/traced_run.c export/chrome.c export/dropped_starts.c
  export/export.c export/perfetto.c export/timeline.c export/track.c export/transcript.c
  report/report.c report/spread.c)
target_link_libraries(cupatch_traces PUBLIC cupatch_files cupatch_format)
