/* Keeps the code that the agent seldom or never runs apart from the rest. The kernel maps 64 KiB around each page
   that a program touches, so code that lies between the agent's own counts toward its resident memory. */
SECTIONS {
    .text.others : {
        *(.text.*sna_burn_in* .text.*3tar*)
        *(.text.*sna_controller*)
        *(.text.*sna_doctor*)
        *(.text.*sna_join*)
        *(.text.*slurm_node_agent7cluster* .text.*slurm_node_agent..cluster*)
        *(.text.*slurm_node_agent6doctor* .text.*slurm_node_agent6faults* .text.*slurm_node_agent6manual*)
        *(.text.*slurm_node_agent6report* .text.*4maud*)
        *(.text.*clap_complete* .text.*clap_mangen* .text.*comfy_table* .text.*indicatif*)
        *(.text.*schemars*)
        *(.text.*serde_saphyr* .text.*granit_parser*)
        *(.text.*regex_* .text.*aho_corasick* .text.*jsonpath_rust* .text.*4pest*)
        *(.text.*crypto_bigint* .text.*elliptic_curve* .text.*curve25519_dalek* .text.*4p256* .text.*4p384*)
        *(.text.*nvml_wrapper*)
        *(.text.*sna_plan9partition* .text.*sna_plan..partition*)
        *(.text.*k8s_openapi*)
    }
} INSERT AFTER .text;
