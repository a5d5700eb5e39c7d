#!/bin/sh
# Installs or removes dsd's files. Both go through the same list, so neither can forget one.
# usage: install.sh install|uninstall PART...    (programs, library, headers)
# Takes BUILD, DESTDIR, PREFIX, the other directories, VERSION and SONAME from install.mk.
set -eu
umask 022

action=$1
shift
share=$PREFIX/share

# Removes a file, and then the directories of dsd's own that this leaves empty.
remove() {
    rm -f "$DESTDIR$1"
    dir=${1%/*}
    while case ${dir#"$PREFIX"} in */dsd*) rmdir "$DESTDIR$dir" 2>/dev/null ;; *) false ;; esac; do
        dir=${dir%/*}
    done
}

# copy SOURCE TARGET [MODE]
copy() {
    if [ "$action" = install ]; then install -D -m "${3:-644}" "$1" "$DESTDIR$2"; else remove "$2"; fi
}

# link TEXT TARGET
link() {
    if [ "$action" = install ]; then ln -sfn "$1" "$DESTDIR$2"; else remove "$2"; fi
}

for_sed() {
    printf '%s' "$1" | sed 's/[\\&|]/\\&/g'
}

# fill SOURCE TARGET [SED-SCRIPT]
fill() {
    sed "s|@BINDIR@|$(for_sed "$BINDIR")|; s|@LIBDIR@|$(for_sed "$LIBDIR")|; s|@VERSION@|$VERSION|
        s|@INCLUDEDIR@|$(for_sed "$PREFIX")/include|; ${3:-}" "$1" | copy /dev/stdin "$2"
}

# units system|user DIRECTORY DROP-IN...
units() {
    from=packaging/systemd/$1 to=$2
    shift 2
    for kind in service socket; do
        fill "$from/dsd.$kind" "$to/dsd.$kind" 's|@UNIT@|dsd|; s|@DIR@|dsd|; s|@FLAGS@||; s|@TITLE@||'
        fill "$from/dsd.$kind" "$to/dsd@.$kind" 's|@UNIT@|dsd@%i|; s|@DIR@|dsd-%i|; s|@FLAGS@| --instance %i|; s|@TITLE@| %i|'
    done
    fill "$from/dsd-gateway.service" "$to/dsd-gateway.service"
    copy packaging/systemd/dsd-gateway.socket "$to/dsd-gateway.socket"
    for name; do
        for unit in dsd dsd@ dsd-gateway; do
            copy "packaging/systemd/$name" "$to/$unit.service.d/$name"
        done
    done
}

manuals() {
    for page in packaging/man/*; do
        page=${page##*/}
        copy "$BUILD/share/$page" "$share/man/man${page##*.}/$page"
    done
    # The pages, and all that they link to.
    for file in README.md CONTRIBUTING.md docs/*.md docs/*.svg conf/dsd.conf client/libdsd/dsd.h client/nvim/doc/*.txt; do
        copy "$file" "$share/doc/dsd/$file"
    done
    copy LICENSE "$share/doc/dsd/copyright"
    link copyright "$share/doc/dsd/LICENSE"
}

neovim() {
    plugin=$share/nvim/site/pack/dsd/start/dsd
    for file in client/nvim/doc/*.txt client/nvim/lua/dsd/*.lua client/nvim/plugin/*.lua; do
        copy "$file" "$plugin/${file#client/nvim/}"
    done
    copy "$BUILD/share/tags" "$plugin/doc/tags"
}

programs() {
    for program in dsd dsctl dsd-gateway; do
        copy "$BUILD/$program" "$BINDIR/$program" 755
        copy "$BUILD/share/dsd.bash" "$share/bash-completion/completions/$program"
        copy "$BUILD/share/$program.fish" "$share/fish/vendor_completions.d/$program.fish"
    done
    copy "$BUILD/share/dsd.zsh" "$ZSHDIR/_dsd"
    units system "$SYSTEMUNITDIR" filters.conf sandbox.conf
    units user "$USERUNITDIR" filters.conf
    copy packaging/systemd/sysusers.conf "$PREFIX/lib/sysusers.d/dsd.conf"
    copy packaging/systemd/tmpfiles.conf "$PREFIX/lib/tmpfiles.d/dsd.conf"
    manuals
    neovim
}

library() {
    copy "$BUILD/lib/$SONAME" "$LIBDIR/$SONAME"
}

headers() {
    copy client/libdsd/dsd.h "$PREFIX/include/dsd.h"
    fill client/libdsd/dsd.pc.in "$LIBDIR/pkgconfig/dsd.pc"
    link "$SONAME" "$LIBDIR/libdsd.so"
}

for part; do
    "$part"
done
