#!/bin/sh
# The study of pism.py on the command line: sh pism.sh FOLDER
# One of the runs stands in for observations.
set -ex
design="$1/velocity_calibration_samples_50.csv"
observed="$1/velsurf_mag_gris_g9000m_id_50_0_50.nc"

emulate inspect "$1" --design "$design"
emulate fit "$1" --design "$design" -o pism.nc --report pism_validation.html
emulate compare "$1" --design "$design" --strategies pca,separable
emulate sobol pism.nc -o pism_sobol.nc --report pism_sobol.html
emulate match pism.nc "$observed" --error 10% --discrepancy 5 -o pism_wave2.csv -n 40 --report pism_match.html
emulate predict pism.nc pism_wave2.csv -o pism_wave2.nc
emulate predict pism.nc pism_wave2.csv -o pism_wave2_mean.csv --mean-over time,y,x
