add_library(cupatch_traces STATIC
  call_tree.c function_notes.c inputs.c owning_map.c place_names.c playback.c selection.c
  diff/counts.c diff/coverage.c diff/diff.c diff/digest.c diff/divergence.c diff/pairing.c diff/provenance.c
  diff/traced_run.c
  export/call_texts.c export/chrome.c export/dropped_starts.c export/export.c export/perfetto.c
  export/sink.c export/slice_stacks.c export/timeline.c export/track.c export/transcript.c
  report/chart.c report/devices.c report/findings.c report/host.c report/job.c report/json.c
  report/ending.c report/flames.c report/line_table.c report/memory_lines.c report/ranks.c report/stream_order.c report/suspects.c
  report/page.c report/profile.c report/ranges.c report/remarks.c report/report.c report/series.c
  report/spread.c report/survey.c report/table.c report/tables.c report/text.c)
target_link_libraries(cupatch_traces PUBLIC cupatch_files cupatch_format cupatch_stacks)
