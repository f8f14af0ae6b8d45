#!/bin/bash
# flux: --job-name=one-line
# flux: --nodes=2
# flux: --time-limit=10m
# Add your site's queue and bank. Submit with: flux batch one-line.sh

# Put your own application in place of `sleep 5`. The report lands in this job's output,
# and the PDF in omnistat-data/<job id>/.
omnistat-lite run -- flux run --nodes=2 sleep 5
