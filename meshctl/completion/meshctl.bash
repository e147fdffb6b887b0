# Completion for meshctl in bash. In ~/.bashrc: eval "$(meshctl completion bash)"

_meshctl() {
    local kind word text
    COMPREPLY=()
    {
        read -r kind
        while read -r word text; do
            COMPREPLY+=("$word")
        done
    } < <(meshctl __complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
    # With no reply, readline completes paths. The bash of macOS has no compopt, and so always does.
    [[ $kind == paths ]] || compopt +o default 2>/dev/null
    return 0
}

complete -o default -F _meshctl meshctl
