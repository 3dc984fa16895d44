name: icu_sepsis
