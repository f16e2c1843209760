cmake_minimum_required(VERSION 3.15)
project(litecl_delegate C)
