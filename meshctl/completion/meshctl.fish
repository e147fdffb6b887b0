# Completion for meshctl in fish. In ~/.config/fish/config.fish: meshctl completion fish | source

function __meshctl_complete
    set -l lines (meshctl __complete (commandline --current-process --cut-at-cursor | string collect) 2>/dev/null)
    set -l token (commandline --current-token --cut-at-cursor)
    set -l flag (string match --regex -- '^--[^=]+=' "$token")
    set -l found $lines[2..]
    if test "$lines[1]" = paths
        set found (__fish_complete_path (string replace --regex -- '^--[^=]+=' '' "$token"))
    end
    string join -- \n "$flag"$found
end

complete --command meshctl --no-files --arguments '(__meshctl_complete)'
