-- One id at random from each stretch, so that workflows which take turns are not missed.
(SELECT {low} + floor((stretch + random()) * {step})::bigint FROM generate_series(0, {count} - 1) stretch)
