json_each({ids})
