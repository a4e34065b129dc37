# packaging/package.sh fills this in, and lays out the files and scripts in the source folder.

# The files come finished, and may be for another architecture.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: slurm-node-agent
Version: @VERSION@
Release: @RELEASE@
Summary: Joins bare hosts to a Slinky Slurm cluster
License: Apache-2.0
Group: System/Daemons
Packager: @MAINTAINER@
Requires: /bin/kill

%description
Slinky runs Slurm's control plane in Kubernetes. This agent joins a host to
one of its node sets, configures and starts slurmd, and drains the host when
a health check fails. The same program holds the controller and the commands
that list, drain and remove hosts.

%install
cp -al %{_sourcedir}/root/. %{buildroot}

%post -f %{_sourcedir}/post

%preun -f %{_sourcedir}/preun

%postun -f %{_sourcedir}/postun

%files
%dir /etc/slurm-node-agent
%dir /etc/slurm-node-agent/checks.d
%dir /etc/slurm-node-agent/conf.d
%dir /etc/slurm-node-agent/tests.d
%config(noreplace) /etc/slurm-node-agent/config.toml
/usr/bin/slurm-node-agent
/usr/lib/systemd/system/slurm-node-agent.service
/usr/lib/systemd/system-preset/80-slurm-node-agent.preset
/usr/share/bash-completion/completions/slurm-node-agent
/usr/share/fish/vendor_completions.d/slurm-node-agent.fish
/usr/share/zsh/site-functions/_slurm-node-agent
%doc /usr/share/man/man1/*
%license /usr/share/licenses/slurm-node-agent

%changelog
* @DAY@ @MAINTAINER@ - @VERSION@-@RELEASE@
- Version @VERSION@. The repository's history lists the changes.
